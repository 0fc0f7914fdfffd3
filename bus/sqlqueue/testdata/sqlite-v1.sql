-- A dump of schema version 1 with a leased, a ready and a delayed message. The times
-- of the first two are set back, so that any clock finds them due. Never change it.
BEGIN TRANSACTION;
CREATE TABLE claimbus_messages (
	id INTEGER PRIMARY KEY AUTOINCREMENT,
	queue TEXT NOT NULL,
	visible_at INTEGER NOT NULL,
	deliveries INTEGER NOT NULL DEFAULT 0,
	frame BLOB NOT NULL
);
INSERT INTO "claimbus_messages" VALUES(1,'jobs',1700000000000,1,X'89434C42555301000000066C656173656400000000000000000000000000000000');
INSERT INTO "claimbus_messages" VALUES(2,'jobs',1700000001000,0,X'89434C42555301000000057265616479000000054F72646572000000106170706C69636174696F6E2F6A736F6E000000010000000674656E616E7400000004C3857265000000077B226E223A317D');
INSERT INTO "claimbus_messages" VALUES(3,'jobs',4952472039321,0,X'89434C425553010000000764656C6179656400000000000000000000000000000000');
CREATE TABLE claimbus_queues (name TEXT PRIMARY KEY) WITHOUT ROWID;
INSERT INTO "claimbus_queues" VALUES('jobs');
CREATE TABLE claimbus_schema (component TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "claimbus_schema" VALUES('claimbus_queue',1);
CREATE TABLE claimbus_subscriptions (topic TEXT, queue TEXT, PRIMARY KEY (topic, queue)) WITHOUT ROWID;
INSERT INTO "claimbus_subscriptions" VALUES('news','jobs');
CREATE INDEX claimbus_messages_due ON claimbus_messages (queue, visible_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('claimbus_messages',3);
COMMIT;
