package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/claimbus/claimbus/bus/transport"
)

// trim deletes what nobody needs any more from the topics that a queue reads.
func (t *Transport) trim(ctx context.Context, queue string) error {
	topics, known, err := t.sources(ctx, queue)
	if err != nil {
		return err
	}
	for _, tp := range topics {
		keep := t.config.Keep
		if tp.name == delayTopic(queue) { // which nobody else reads
			keep = 0
		}
		err = errors.Join(err, t.trimTopic(ctx, tp, keep, queue))
	}
	// A topic that has lost its last subscriber falls to whoever may trim it.
	for _, name := range known.deserted() {
		keep := t.config.Keep
		if _, wasOurs := known.subscription(queue, name); !wasOurs {
			keep = max(keep, defaultKeep)
		}
		if tp, err := t.lookUp(ctx, name); err == nil {
			_ = t.trimTopic(ctx, tp, keep)
		}
	}
	return err
}

// trimTopic deletes the records that are older than keep, and that those readers,
// the subscribers and all other groups have consumed. It leaves alone a topic that
// is not marked for that.
func (t *Transport) trimTopic(ctx context.Context, tp *topic, keep time.Duration, readers ...string) error {
	logs := logsOf(tp)
	isDelayTopic := delayOf(logs[0]) > 0
	settings, err := t.settingsOf(ctx, tp.name)
	if !isDelayTopic { // it may be other software's, and closed to us
		err = unless(err, transport.ErrDenied)
	}
	if err != nil || settings["retention.ms"] != trimmedRetention {
		return err
	}
	starts, err := t.starts(ctx, logs)
	if err != nil {
		return err
	}
	cuts, err := t.endsOfOld(ctx, logs, keep)
	if err != nil {
		return err
	}

	// Only now, so that a queue which subscribes later is owed nothing below the cuts.
	known, err := t.facts(ctx)
	if err != nil {
		return err
	}
	readers = append(readers, known.subscribersOf(tp.name)...)
	if !isDelayTopic {
		_, err := t.lookUp(ctx, delayTopic(tp.name))
		if unless(err, transport.ErrNoRoute, transport.ErrDenied) != nil {
			return err
		}
		if err == nil { // it is a queue, whatever else it is
			readers = append(readers, tp.name)
		}
	}
	for _, log := range logs {
		for _, reader := range readers {
			consumed, _ := known.position(reader, log)
			cuts[log] = min(cuts[log], consumed)
		}
	}
	isSpent := func(log logID) bool { return cuts[log] > starts[log] }
	if !slices.ContainsFunc(logs, isSpent) {
		return nil
	}
	if isDelayTopic {
		err = t.spareGroups(ctx, readers, cuts)
	} else {
		err = t.spareAllGroups(ctx, tp, known, cuts)
	}
	if err != nil {
		return err
	}

	var spent kadm.Offsets
	for _, log := range logs {
		if isSpent(log) {
			spent.AddOffset(log.topic, log.partition, cuts[log], -1)
		}
	}
	if len(spent) == 0 {
		return nil
	}
	answers, err := t.admin.DeleteRecords(ctx, spent)
	return explain(ctx, cmp.Or(err, answers.Error()), "trimming "+aboutTopic(tp.name))
}

// endsOfOld finds each log's first record that is younger than age, or else its end.
func (t *Transport) endsOfOld(ctx context.Context, logs []logID, age time.Duration) (map[logID]int64, error) {
	ends, err := t.ends(ctx, logs)
	if err != nil {
		return nil, err
	}
	young, err := t.offsetsAt(ctx, logs, func(logID) int64 { return max(time.Now().Add(-age).UnixMilli(), 0) })
	for log, offset := range young {
		if offset >= 0 {
			ends[log] = min(ends[log], offset)
		}
	}
	return ends, err
}

// spareAllGroups is spareGroups for each that the user may see, other software's too.
func (t *Transport) spareAllGroups(ctx context.Context, tp *topic, known facts, cuts map[logID]int64) error {
	listed, err := t.admin.ListGroups(ctx)
	if err != nil {
		return explain(ctx, err, "the list of groups")
	}
	return t.spareGroups(ctx, slices.DeleteFunc(listed.Groups(), func(group string) bool {
		s, _ := known.subscription(group, tp.name)
		kind := listed[group].ProtocolType
		return s.Ended || kind != "consumer" && kind != ""
	}), cuts)
}

// spareGroups lowers the cuts to what those groups have committed.
func (t *Transport) spareGroups(ctx context.Context, groups []string, cuts map[logID]int64) error {
	if len(groups) == 0 {
		return nil
	}
	for group, answer := range t.admin.FetchManyOffsets(ctx, groups...) {
		if unless(answer.Err, kerr.GroupAuthorizationFailed, kerr.GroupIDNotFound) != nil {
			return explain(ctx, answer.Err, aboutGroup(group))
		}
		for log, cut := range cuts {
			if commit, ok := answer.Fetched.Lookup(log.topic, log.partition); ok && commit.At >= 0 {
				cuts[log] = min(cut, commit.At)
			}
		}
	}
	return nil
}
