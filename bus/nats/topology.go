package nats

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/claimbus/claimbus/bus/transport"
)

const (
	unlimited = -1
	// dedupWindow covers a resend after a failover. The server keeps every ID of that time in memory.
	dedupWindow = 30 * time.Second
	// maxConsumers replaces the server's default of 1,000 for a stream, which "unlimited" does not.
	maxConsumers = 100_000
)

// newStream has no limit of its own, since one would discard or forbid delays.
// The server's and the account's limits refuse new messages.
func newStream(name string, retention jetstream.RetentionPolicy, subjects ...string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: name, Subjects: subjects, Retention: retention, Storage: jetstream.FileStorage, Duplicates: dedupWindow,
		MaxMsgs: unlimited, MaxBytes: unlimited, MaxMsgsPerSubject: unlimited, MaxConsumers: unlimited,
	}
}

func (t *Transport) queueStreamConfig(queue string) jetstream.StreamConfig {
	config := newStream(t.names.queueStream(queue), jetstream.WorkQueuePolicy, t.names.queueSubject(queue), t.names.delays(queue)+">")
	config.AllowMsgSchedules = true
	config.AllowRollup = true // schedules need it
	return config
}

func sharedStream(name, subjects string) jetstream.StreamConfig {
	config := newStream(name, jetstream.InterestPolicy, subjects)
	config.Discard = jetstream.DiscardNew // for whoever adds a limit
	config.MaxConsumers = maxConsumers
	return config
}

func (t *Transport) topicStreamConfig() jetstream.StreamConfig {
	config := sharedStream(t.names.topicStream(), t.names.topicSubject(">"))
	config.Metadata = map[string]string{identityKey: rand.Text()}
	return config
}

func (t *Transport) newConsumer(name string, subjects ...string) jetstream.ConsumerConfig {
	config := jetstream.ConsumerConfig{
		Durable: name, AckPolicy: jetstream.AckExplicitPolicy, AckWait: t.lease,
		MaxDeliver: unlimited, MaxAckPending: unlimited, MaxWaiting: 10_000,
	}
	if len(subjects) == 1 {
		config.FilterSubject = subjects[0]
	} else {
		config.FilterSubjects = subjects
	}
	return config
}

func (t *Transport) queueConsumerConfig(queue string) jetstream.ConsumerConfig {
	return t.newConsumer(queueConsumer, t.names.queueSubject(queue), t.names.due(queue)+"*")
}

func (t *Transport) subscriptionConfig(queue, topic string) jetstream.ConsumerConfig {
	return t.newConsumer(t.names.subscription(queue, topic).name, t.names.topicSubject(topic))
}

func checkQueue(queue string, topics []string) error {
	if transport.IsReplyQueue(queue) {
		return fmt.Errorf("%s is the name of a reply queue", queue)
	}
	return checkNames(append([]string{queue}, topics...)...)
}

// Declare implements [transport.Transport].
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	if err := checkQueue(queue, topics); err != nil {
		return err
	}
	conn, err := t.connect(ctx)
	if err != nil {
		return err
	}
	if _, err := conn.EnsureStream(ctx, t.queueStreamConfig(queue)); err != nil {
		return err
	}
	if err := ensureConsumer(ctx, conn, t.names.queueStream(queue), t.queueConsumerConfig(queue)); err != nil || len(topics) == 0 {
		return err
	}
	events, err := conn.EnsureStream(ctx, t.topicStreamConfig())
	if err != nil {
		return err
	}
	for _, topic := range topics {
		// Earlier events are there for other subscribers. A number, unlike the
		// policy "new", means the same to a replica that starts late.
		config := t.subscriptionConfig(queue, topic)
		config.DeliverPolicy = jetstream.DeliverByStartSequencePolicy
		config.OptStartSeq = events.State.LastSeq + 1
		if err := ensureConsumer(ctx, conn, events.Config.Name, config); err != nil {
			return err
		}
	}
	return nil
}

// Topology implements [transport.Planner]. The settings are named as in JetStream's JSON.
func (t *Transport) Topology(queue string, topics []string) ([]transport.Resource, error) {
	if err := checkQueue(queue, topics); err != nil {
		return nil, err
	}
	events := describeStream(t.topicStreamConfig())
	events.Settings["metadata"] = identityKey + "=LETTERS-AND-DIGITS-THAT-NO-OTHER-BROKER-HAS"
	plan := []transport.Resource{
		describeStream(t.queueStreamConfig(queue)),
		describeConsumer(t.names.queueStream(queue), t.queueConsumerConfig(queue), "all"),
		events,
	}
	for _, topic := range topics {
		plan = append(plan, describeConsumer(t.names.topicStream(), t.subscriptionConfig(queue, topic), "new"))
	}
	return plan, nil
}

func describeStream(c jetstream.StreamConfig) transport.Resource {
	settings := map[string]string{
		"subjects": strings.Join(c.Subjects, ","), "retention": strings.ToLower(c.Retention.String()), "storage": "file",
		"duplicate_window": c.Duplicates.String(), "max_consumers": strconv.Itoa(c.MaxConsumers), "num_replicas": "3 on a cluster",
	}
	if c.AllowMsgSchedules {
		settings["allow_msg_schedules"] = "true"
		settings["allow_rollup_hdrs"] = "true"
	} else {
		settings["discard"] = "new"
	}
	return transport.Resource{Kind: "stream", Name: c.Name, Settings: settings}
}

func describeConsumer(stream string, c jetstream.ConsumerConfig, deliver string) transport.Resource {
	return transport.Resource{Kind: "consumer", Name: c.Durable, Settings: map[string]string{
		"stream_name": stream, "filter_subjects": strings.Join(filtersOf(c), ","), "deliver_policy": deliver, "ack_policy": "explicit",
		"ack_wait": c.AckWait.String(), "max_deliver": strconv.Itoa(c.MaxDeliver), "max_ack_pending": strconv.Itoa(c.MaxAckPending),
		"max_waiting": strconv.Itoa(c.MaxWaiting),
	}}
}

func filtersOf(c jetstream.ConsumerConfig) []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return c.FilterSubjects
}

// Remove implements [transport.Remover].
func (t *Transport) Remove(ctx context.Context, queue string) error {
	if transport.IsReplyQueue(queue) {
		return t.RemoveReplyQueue(ctx, queue)
	}
	conn, err := t.connectFor(ctx, queue)
	if err != nil {
		return err
	}
	topics, err := t.topicsOf(ctx, conn, queue)
	if err != nil {
		return err
	}
	for _, topic := range topics {
		if err := deleteConsumer(ctx, conn, t.names.subscription(queue, topic)); err != nil {
			return err
		}
	}
	return unlessMissing(conn.API(ctx, "STREAM.DELETE."+t.names.queueStream(queue), nil, nil))
}

// Queues implements [transport.QueueLister]. Other software's streams are not queues.
func (t *Transport) Queues(ctx context.Context) ([]string, error) {
	conn, err := t.connect(ctx)
	if err != nil {
		return nil, err
	}
	streams, err := listNames(ctx, conn, "STREAM.NAMES")
	if err != nil {
		return nil, err
	}
	var queues []string
	for _, stream := range streams {
		if token, ok := strings.CutPrefix(stream, t.names.queueStream("")); ok {
			queues = append(queues, fromToken(token))
		}
	}
	slices.Sort(queues)
	return queues, nil
}
