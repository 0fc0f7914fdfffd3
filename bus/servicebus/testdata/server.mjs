// A stand-in for a Service Bus namespace: its AMQP 1.0 side, and its management
// API over plain HTTP. It follows Azure's documents and what the Go SDK sends.
// It has never been compared with the real service.
import { createHmac, randomBytes } from "node:crypto";
import http from "node:http";
import { text } from "node:stream/consumers";
import rhea from "rhea";

const [amqpPort, httpPort, key] = process.argv.slice(1);
const entities = new Map(); // by path, in lower case
const locks = new Map(); // by token, in hex
const consumers = new Set();
let lastSequence = 0;

function authorized(token = "") {
  const fields = Object.fromEntries(token.split(/[ &]/).map((pair) => pair.split("=")));
  return createHmac("sha256", key).update(`${fields.sr}\n${fields.se}`).digest("base64") === decodeURIComponent(fields.sig);
}

// The broker

const setting = (entity, name) => entity.xml.match(new RegExp(`<${name}>(.*?)</${name}>`))?.[1];
const lockMillis = (queue) => 1000 * (setting(queue, "LockDuration")?.match(/^PT(\d+)S$/)?.[1] ?? 60);
const sizeLimit = (entity) => 1024 * (setting(entity, "MaxMessageSizeInKilobytes") ?? 256);
const isDue = (stored) => stored.due <= Date.now();

function enqueue(entity, message) {
  if (entity.kind === "Topic") {
    for (const [path, subscription] of entities) {
      const forwardTo = path.startsWith(`${entity.path}/subscriptions/`) && setting(subscription, "ForwardTo");
      const target = forwardTo && entities.get(new URL(forwardTo).pathname.slice(1));
      if (target && setting(target, "UserMetadata")) subscription.deadLetters++; // the queue refuses
      else if (target) enqueue(target, message);
    }
    return;
  }
  if (setting(entity, "RequiresDuplicateDetection") === "true" && entity.seen.has(message.message_id)) return;
  entity.seen.add(message.message_id);
  entity.messages.add({ message, sequence: ++lastSequence, enqueued: new Date(), deliveries: 0, due: message.message_annotations?.["x-opt-scheduled-enqueue-time"] ?? 0 });
}

function unlock(token, outcome) {
  const lock = locks.get(token);
  if (!lock) return false;
  locks.delete(token);
  const { queue, stored } = lock;
  stored.locked = false;
  if (outcome !== "released") stored.deliveries++;
  if (outcome === "accepted" || stored.deliveries >= (setting(queue, "MaxDeliveryCount") ?? 10)) queue.messages.delete(stored);
  return true;
}

function deliver() {
  for (const [token, lock] of locks) if (lock.until <= Date.now()) unlock(token, "expired");
  for (const link of consumers) {
    if (!link.is_open()) consumers.delete(link);
    for (const stored of link.entity.messages) {
      // rhea spends credit only when it writes.
      if (!link.is_open() || link.credit <= link.queued - link.delivery_count) break;
      if (stored.locked || !isDue(stored)) continue;
      const token = randomBytes(16);
      const until = Date.now() + lockMillis(link.entity);
      stored.locked = true;
      locks.set(token.toString("hex"), { queue: link.entity, stored, until });
      // The tag is the token in the byte order of a .NET GUID.
      const tag = Buffer.from([3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map((i) => token[i]));
      const message = { ...stored.message, delivery_count: stored.deliveries, message_annotations: { "x-opt-locked-until": new Date(until) } };
      link.send(message, tag).token = token.toString("hex");
      link.queued++;
    }
  }
}
setInterval(deliver, 50);

// AMQP

const container = rhea.create_container({ autoaccept: false, autosettle: false, treat_modified_as_released: false });
container.sasl_server_mechanisms.enable_anonymous();
const isNode = (address) => address === "$cbs" || address.endsWith("/$management");

function attach(link, address) {
  const { snd_settle_mode, rcv_settle_mode, source, target } = link.remote.attach;
  link.entity = entities.get(address.toLowerCase());
  if (!link.entity && !isNode(address)) {
    link.close({ condition: "amqp:not-found", description: `The messaging entity '${address}' could not be found.` });
    return;
  }
  Object.assign(link.local.attach, { snd_settle_mode, rcv_settle_mode });
  if (link.entity) link.local.attach.max_message_size = sizeLimit(link.entity);
  link.set_source({ address: source?.address });
  link.set_target({ address: target?.address });
}

container.on("receiver_open", ({ receiver }) => attach(receiver, receiver.target.address));
container.on("sender_open", ({ sender }) => {
  attach(sender, sender.source.address);
  sender.queued = 0;
  if (sender.entity) consumers.add(sender);
});
container.on("sendable", deliver);
container.on("disconnected", ({ connection }) => connection.each_sender((link) => consumers.delete(link)));
for (const event of ["error", "protocol_error"]) container.on(event, (error) => console.error(error));

for (const outcome of ["accepted", "modified", "released"]) {
  container.on(outcome, ({ delivery }) => {
    if (!delivery.token) return delivery.update(true);
    const lost = rhea.message.rejected({ error: { condition: "com.microsoft:message-lock-lost", description: "The lock is invalid." } });
    delivery.update(true, (unlock(delivery.token, outcome) ? rhea.message.accepted() : lost).described());
    delivery.remote_settled = true; // or rhea keeps it for ever
    deliver();
  });
}

// A peek shows locked and scheduled messages too.
function peek(queue, { "from-sequence-number": from, "message-count": count }) {
  const messages = [...(queue?.messages ?? [])].filter(({ sequence }) => sequence >= from).slice(0, count).map((stored) => {
    const message_annotations = {
      ...stored.message.message_annotations,
      "x-opt-sequence-number": rhea.types.wrap_long(stored.sequence),
      "x-opt-enqueued-time": stored.enqueued,
    };
    return { message: rhea.message.encode({ ...stored.message, message_annotations }) };
  });
  return messages.length ? [200, { messages }] : [204];
}

function answerRequest(address, { application_properties: { operation }, body }) {
  if (operation === "put-token") return [authorized(body) ? 202 : 401];
  if (operation === "com.microsoft:peek-message") return peek(entities.get(address.replace("/$management", "")), body);
  const token = body["lock-tokens"][0].toString("hex");
  const lock = locks.get(token);
  if (!lock) return [410];
  if (operation === "com.microsoft:renew-lock") {
    lock.until = Date.now() + lockMillis(lock.queue);
    return [200, { expirations: rhea.types.wrap_array([lock.until], 0x83) }];
  }
  unlock(token, body["disposition-status"] === "completed" ? "accepted" : "modified");
  return [200];
}

function refusal(entity, size) {
  if (entities.get(entity.path) !== entity) return "amqp:not-found";
  if (size > sizeLimit(entity)) return "amqp:link:message-size-exceeded";
  return setting(entity, "UserMetadata"); // how a test asks for a fault
}

container.on("message", ({ receiver, connection, delivery, message, format }) => {
  if (!receiver.entity) {
    delivery.accept();
    const [status, body] = answerRequest(receiver.target.address, message);
    connection.find_sender((link) => link.is_open() && link.target.address === message.reply_to)?.send({
      correlation_id: message.message_id,
      application_properties: { "status-code": rhea.types.wrap_int(status), "status-description": http.STATUS_CODES[status] },
      body,
    });
    return;
  }
  const condition = refusal(receiver.entity, format ? message.length : 0);
  if (condition) return delivery.reject({ condition, description: "Refused." });
  const batch = format ? [rhea.message.decode(message).body.content].flat().map(rhea.message.decode) : [message];
  for (const each of batch) enqueue(receiver.entity, each);
  delivery.accept();
  deliver();
});

// Management

function entry({ path, kind, xml, messages, deadLetters }) {
  const active = [...messages].filter(isDue).length; // locked ones too, as on Azure
  const times = ["CreatedAt", "UpdatedAt", "AccessedAt"].map((name) => `<${name}>2020-01-01T00:00:00Z</${name}>`).join("");
  return `<entry><title>${path}</title><content><${kind}Description>${xml}<Status>Active</Status>${times}
    <MessageCount>${messages.size}</MessageCount><CountDetails><ActiveMessageCount>${active}</ActiveMessageCount>
    <DeadLetterMessageCount>${deadLetters}</DeadLetterMessageCount><TransferMessageCount>0</TransferMessageCount>
    <TransferDeadLetterMessageCount>0</TransferDeadLetterMessageCount></CountDetails></${kind}Description></content></entry>`;
}

function manage(method, url, body) {
  const path = url.pathname.slice(1).toLowerCase();
  if (path === "$resources/topics") {
    const topics = [...entities.values()].filter(({ kind }) => kind === "Topic").slice(Number(url.searchParams.get("$skip")));
    return [200, `<feed>${topics.map(entry).join("")}</feed>`];
  }
  const existing = entities.get(path);
  if (method === "GET") return [200, existing ? entry(existing) : "<feed><title>Publicly Listed Services</title></feed>"];
  if (method === "DELETE") return [entities.delete(path) ? 200 : 404];
  if (existing) return [409];
  const [, kind, xml] = body.match(/<(Queue|Topic|Subscription)Description[^>]*>(.*)<\/\1Description>/s);
  entities.set(path, { path, kind, xml, messages: new Set(), seen: new Set(), deadLetters: 0 });
  return [201, entry(entities.get(path))];
}

const management = http.createServer(async (request, response) => {
  const body = await text(request).catch(() => undefined);
  if (body === undefined) return;
  const [status, answer] = authorized(request.headers.authorization) ? manage(request.method, new URL(request.url, "http://host"), body) : [401];
  response.writeHead(status).end(answer);
});
container.listen({ host: "127.0.0.1", port: Number(amqpPort), tcp_no_delay: true }).on("listening", () => management.listen(httpPort, "127.0.0.1"));
