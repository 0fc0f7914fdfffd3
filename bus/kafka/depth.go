package kafka

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/internal/offsets"
	"github.com/claimbus/claimbus/bus/transport"
)

// extent is what a queue has left of one log.
type extent struct {
	log      logID
	topic    *topic
	progress offsets.Progress
	// The records from start up to due are due. Those from there up to end are delayed.
	start, due, end int64
}

func (e extent) first() int64   { return max(e.progress.Lowest(), e.start) }
func (e extent) waiting() int64 { return e.progress.Unfinished(e.start, e.due) }

// survey measures each log of a queue, and fails if any is out of reach.
func (t *Transport) survey(ctx context.Context, queue string, now time.Time) ([]extent, error) {
	topics, known, err := t.sources(ctx, queue)
	if err != nil {
		return nil, err
	}
	logs := logsOf(topics...)
	// Progress comes first and the ends last, so that a change meanwhile counts as more.
	progress, err := t.progress(ctx, queue, logs, known)
	if err != nil {
		return nil, err
	}
	starts, err := t.starts(ctx, logs)
	if err != nil {
		return nil, err
	}
	ends, err := t.ends(ctx, logs)
	if err != nil {
		return nil, err
	}
	delayed := slices.DeleteFunc(slices.Clone(logs), func(log logID) bool { return delayOf(log) == 0 || starts[log] == ends[log] })
	notDue, err := t.offsetsAt(ctx, delayed, func(log logID) int64 { return now.Add(-delayOf(log)).UnixMilli() + 1 })
	if err != nil {
		return nil, err
	}

	var extents []extent
	for _, tp := range topics {
		for _, log := range logsOf(tp) {
			e := extent{log: log, topic: tp, progress: endingAt(progress[log], ends[log]), start: starts[log], due: ends[log], end: ends[log]}
			if offset, ok := notDue[log]; ok && offset >= 0 {
				e.due = min(offset, e.end)
			}
			extents = append(extents, e)
		}
	}
	return extents, nil
}

// Ready implements [transport.Transport]. What other processes have in hand counts
// as ready, since Kafka cannot tell.
func (t *Transport) Ready(ctx context.Context, queue string) (int, error) {
	extents, err := t.survey(ctx, queue, time.Now())
	if err != nil {
		return 0, err
	}
	receivers := slices.DeleteFunc(t.openReceivers(), func(r *receiver) bool { return r.queue != queue })
	var ready int64
	for _, e := range extents {
		count, from := e.waiting(), e.first()
		for _, r := range receivers {
			if undelivered, next, owned := r.undelivered(e); owned {
				count = undelivered
				from = next
			}
		}
		// Reading costs a fetch, so it stops once the answer is not zero anyway.
		if count > 0 && ready == 0 && t.isHollow(ctx, e, from) {
			continue
		}
		ready += count
	}
	return int(min(ready, math.MaxInt32)), nil
}

// isHollow reports whether the offsets that are due, from one on, have no record.
// Compaction and transactions leave such.
func (t *Transport) isHollow(ctx context.Context, e extent, from int64) bool {
	records, next, err := t.read(ctx, e.topic, e.log.partition, from, peekBytes)
	return err == nil && len(records) == 0 && next >= e.due
}

// peekBytes is the least that a fetch asks for. It gets a whole batch in any case.
const peekBytes = 16 << 10

// Oldest implements [transport.Ager]. It compares the group's offsets with where
// the logs ended at earlier calls, so a first call proves only an empty queue.
func (t *Transport) Oldest(ctx context.Context, queue string) (time.Time, error) {
	now := time.Now()
	extents, err := t.survey(ctx, queue, now)
	if err != nil {
		return time.Time{}, err
	}
	left := map[logID]offsets.Run{}
	for _, e := range extents {
		left[e.log] = offsets.Run{From: e.first(), To: e.due}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.histories[queue] == nil {
		t.histories[queue] = new(offsets.History[logID])
	}
	return t.histories[queue].CaughtUp(now, left), nil
}

// Depth implements [transport.Measurer].
func (t *Transport) Depth(ctx context.Context, queue string) (transport.Depth, error) {
	extents, err := t.survey(ctx, queue, time.Now())
	if err != nil {
		return transport.Depth{}, err
	}
	depth := transport.Depth{InFlight: transport.Unknown, Consumers: t.members(ctx, queue)}
	for _, e := range extents {
		depth.Waiting += e.waiting()
		depth.Delayed += e.progress.Unfinished(max(e.start, e.due), e.end)
		if e.waiting() == 0 {
			continue
		}
		records, _, _ := t.read(ctx, e.topic, e.log.partition, e.first(), peekBytes)
		if len(records) == 0 || records[0].Timestamp.UnixMilli() <= 0 {
			continue
		}
		if due := records[0].Timestamp.Add(delayOf(e.log)); depth.Oldest.IsZero() || due.Before(depth.Oldest) {
			depth.Oldest = due
		}
	}
	return depth, nil
}

func (t *Transport) members(ctx context.Context, queue string) int64 {
	groups, err := t.admin.DescribeGroups(ctx, queue)
	if err != nil || unless(groups[queue].Err, kerr.GroupIDNotFound) != nil {
		return transport.Unknown
	}
	return int64(len(groups[queue].Members))
}

// Queues implements [transport.QueueLister]. It names each Kafka topic that the
// user may describe, except those to which a queue subscribes or once did.
func (t *Transport) Queues(ctx context.Context) ([]string, error) {
	request := metadataRequest()
	request.Topics = nil // all
	answer, err := request.RequestWith(ctx, t.client)
	if err != nil {
		return nil, explain(ctx, err, "the list of topics")
	}
	known, err := t.facts(ctx)
	if err != nil {
		return nil, err
	}
	subscribed := map[string]bool{}
	known.eachSubscription(func(_, topic string, _ subscription) { subscribed[topic] = true })
	var queues []string
	for _, tp := range answer.Topics {
		if name := cloudqueue.Value(tp.Topic); !t.isHelper(name) && !subscribed[name] {
			queues = append(queues, name)
		}
	}
	slices.Sort(queues)
	return queues, nil
}
