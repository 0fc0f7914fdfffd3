package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/bus/transport"
)

// The registry is a compacted topic of what must outlast a consumer group. Its keys
// and JSON values are a stored format, which docs/drivers/kafka.md describes.

const (
	subscriptionPrefix = "subscription/"
	positionPrefix     = "position/"
	replyPrefix        = "reply/"
)

func subscriptionKey(queue, topic string) string { return subscriptionPrefix + queue + "/" + topic }

func positionKey(queue string, log logID) string {
	return fmt.Sprintf("%s%s/%s/%d", positionPrefix, queue, log.topic, log.partition)
}

// subscription says that a queue gets a topic's events. The zero one gets all
// that the topic has.
type subscription struct {
	TopicID string  `json:"topicId,omitempty"`
	Start   []int64 `json:"start,omitempty"` // by partition
	// Ended is kept in place of a deletion, so that someone still trims the topic.
	Ended bool `json:"ended,omitempty"`
	// Renewed says that the group's offsets below Start no longer count.
	Renewed bool `json:"renewed,omitempty"`
}

// position is a copy of a group's offset, and never ahead of what was finished.
type position struct {
	TopicID string `json:"topicId"`
	Offset  int64  `json:"offset"`
}

// facts are the registry's values by key, at one time. They are never changed.
type facts map[string]string

// subscription reads a damaged value as the zero one, which loses nothing.
func (f facts) subscription(queue, topic string) (s subscription, found bool) {
	value, found := f[subscriptionKey(queue, topic)]
	if json.Unmarshal([]byte(value), &s) != nil {
		s = subscription{}
	}
	return s, found
}

// eachSubscription includes those that have ended.
func (f facts) eachSubscription(visit func(queue, topic string, s subscription)) {
	for _, name := range f.under(subscriptionPrefix) {
		queue, topic, _ := strings.Cut(name, "/")
		if checkName(queue) == nil && checkName(topic) == nil {
			s, _ := f.subscription(queue, topic)
			visit(queue, topic, s)
		}
	}
}

func (f facts) topicsOf(queue string) (topics []string) {
	f.eachSubscription(func(subscriber, topic string, s subscription) {
		if subscriber == queue && !s.Ended {
			topics = append(topics, topic)
		}
	})
	return topics
}

func (f facts) subscribersOf(topic string) (queues []string) {
	f.eachSubscription(func(queue, subscribed string, s subscription) {
		if subscribed == topic && !s.Ended {
			queues = append(queues, queue)
		}
	})
	return queues
}

// deserted are the topics whose subscriptions have all ended.
func (f facts) deserted() (topics []string) {
	inUse := map[string]bool{}
	f.eachSubscription(func(_, topic string, s subscription) { inUse[topic] = inUse[topic] || !s.Ended })
	for topic, used := range inUse {
		if !used {
			topics = append(topics, topic)
		}
	}
	return topics
}

// under returns the rest of each key that has a prefix, sorted.
func (f facts) under(prefix string) (names []string) {
	for key := range f {
		if name, ok := strings.CutPrefix(key, prefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// start is where a queue's subscription to a log began, and whether a lower
// offset of its group no longer counts.
func (f facts) start(queue string, log logID) (offset int64, renewed bool) {
	s, _ := f.subscription(queue, log.topic)
	if s.TopicID != log.topicID.String() || int(log.partition) >= len(s.Start) {
		return 0, false
	}
	return s.Start[log.partition], s.Renewed
}

// position is how far a queue has certainly consumed a log, and whether it has begun to.
func (f facts) position(queue string, log logID) (offset int64, begun bool) {
	start, renewed := f.start(queue, log)
	var saved position
	err := json.Unmarshal([]byte(f[positionKey(queue, log)]), &saved)
	if err != nil || saved.TopicID != log.topicID.String() || renewed && saved.Offset < start {
		return start, false
	}
	return saved.Offset, true
}

// registry is what this process has read of the topic.
type registry struct {
	reading *semaphore.Weighted
	topicID topicID
	next    map[logID]int64
	facts   facts
}

func newRegistry() registry { return registry{reading: semaphore.NewWeighted(1)} }

// facts has all that was written before the call. A missing registry has none.
func (t *Transport) facts(ctx context.Context) (facts, error) {
	tp, err := t.lookUp(ctx, t.config.Registry)
	if err != nil {
		return nil, unless(err, transport.ErrNoRoute)
	}
	ends, err := t.ends(ctx, logsOf(tp))
	if err != nil {
		return nil, err
	}
	r := &t.registry
	if err := r.reading.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.reading.Release(1)
	if r.next == nil || r.topicID != tp.id {
		r.topicID = tp.id
		r.next = map[logID]int64{}
		r.facts = facts{}
	}
	for log, end := range ends {
		if r.next[log] > end { // the log lost its last records
			r.next[log] = 0
		}
		if err := t.catchUp(ctx, tp, log, end); err != nil {
			return nil, err
		}
	}
	return r.facts, nil
}

func (t *Transport) catchUp(ctx context.Context, tp *topic, log logID, end int64) error {
	r := &t.registry
	if r.next[log] < end {
		r.facts = maps.Clone(r.facts)
	}
	for r.next[log] < end {
		records, next, err := t.read(ctx, tp, log.partition, r.next[log], defaultLimit)
		if errors.Is(err, kerr.OffsetOutOfRange) {
			var starts map[logID]int64
			starts, err = t.starts(ctx, []logID{log})
			next = starts[log]
		}
		if err == nil && next <= r.next[log] {
			err = explain(ctx, kerr.OffsetNotAvailable, aboutTopic(tp.name))
		}
		if err != nil {
			return err
		}
		for _, record := range records {
			if record.Value == nil {
				delete(r.facts, string(record.Key))
			} else {
				r.facts[string(record.Key)] = string(record.Value)
			}
		}
		r.next[log] = next
	}
	return nil
}

// record writes values to the registry as JSON. A nil one deletes its key.
func (t *Transport) record(ctx context.Context, values map[string]any) error {
	if len(values) == 0 {
		return nil
	}
	w := write{t: t, errs: make([]error, len(values))}
	var all []int
	for key, value := range values {
		var e transport.Envelope
		if value != nil {
			body, err := json.Marshal(value)
			if err != nil {
				return err
			}
			e.Body = body
		}
		r := newRecord(key, &e)
		r.tombstone = value == nil
		all = append(all, len(w.records))
		w.records = append(w.records, r)
	}
	w.to(ctx, t.config.Registry, all, spread(w.records))
	return cmp.Or(w.errs...)
}
