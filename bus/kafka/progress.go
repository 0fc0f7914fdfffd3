package kafka

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/claimbus/claimbus/bus/internal/offsets"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// commits are the offsets of a queue's group. It waits a little for a coordinator,
// since a cluster gets its first only when someone asks.
func (t *Transport) commits(ctx context.Context, queue string) (kadm.OffsetResponses, error) {
	for deadline := time.Now().Add(3 * patience); ; {
		committed, err := t.admin.FetchOffsets(ctx, queue)
		if err == nil {
			err = committed.Error()
		}
		starting := errors.Is(err, kerr.CoordinatorNotAvailable) || errors.Is(err, kerr.CoordinatorLoadInProgress)
		if !starting || time.Now().After(deadline) || pause.For(ctx, 100*time.Millisecond) != nil {
			return committed, explain(ctx, unless(err, kerr.GroupIDNotFound), aboutGroup(queue))
		}
	}
}

// progress is how far a queue has consumed each log, as far as Kafka knows.
func (t *Transport) progress(ctx context.Context, queue string, logs []logID, known facts) (map[logID]offsets.Progress, error) {
	all := map[logID]offsets.Progress{}
	if transport.IsReplyQueue(queue) {
		t.mu.Lock()
		defer t.mu.Unlock()
		all[logs[0]] = t.replies[queue]
		return all, nil
	}
	committed, err := t.commits(ctx, queue)
	if err != nil {
		return nil, err
	}
	for _, log := range logs {
		all[log] = resume(queue, log, committed, known)
	}
	return all, nil
}

// farAhead stands for an end that is not known.
const farAhead = 1 << 32

// resume goes by the group's commit, and by the registry where it has none.
func resume(queue string, log logID, committed kadm.OffsetResponses, known facts) offsets.Progress {
	if commit, ok := committed.Lookup(log.topic, log.partition); ok && commit.At >= 0 {
		p, ours := offsets.Read(commit.At, commit.Metadata)
		start, renewed := known.start(queue, log)
		if leftOver := ours && renewed && commit.At < start; !leftOver {
			return p
		}
	}
	offset, begun := known.position(queue, log)
	p := offsets.Progress{Next: offset}
	if begun { // the commit has expired, and may have been further on
		p.Reached[0] = offset + farAhead
	}
	return p
}

// endingAt fits progress to a log that ends there.
func endingAt(p offsets.Progress, end int64) offsets.Progress {
	if p.Next > end { // the log lost records, so its offsets may now be others'
		return offsets.Progress{Reached: [3]int64{end}}
	}
	for n := range p.Reached {
		p.Reached[n] = min(p.Reached[n], end)
	}
	return p
}
