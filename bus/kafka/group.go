package kafka

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// stopTimeout is how long a cancelled handler gets to return before its partition moves.
const stopTimeout = 2 * time.Second

func (r *receiver) consumerOptions(ctx context.Context) ([]kgo.Opt, error) {
	// A reply queue has one reader, and a new group would make it wait for more.
	if transport.IsReplyQueue(r.queue) {
		from, err := r.assign(ctx, logsOf(r.topics...)[:1])
		return append([]kgo.Opt{kgo.ConsumePartitions(from)}, fetchOptions...), err
	}
	config := r.t.config
	return append([]kgo.Opt{
		kgo.ConsumerGroup(r.queue),
		kgo.ConsumeTopics(namesOf(r.topics)...),
		kgo.Balancers(balancer{kgo.CooperativeStickyBalancer()}),
		kgo.DisableAutoCommit(),
		kgo.SessionTimeout(config.SessionTimeout),
		kgo.HeartbeatInterval(min(time.Second, config.SessionTimeout/4)),
		kgo.RebalanceTimeout(config.Handover + stopTimeout + 2*patience),
		kgo.AdjustFetchOffsetsFn(r.assigned),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, revoked map[string][]int32) {
			r.handOver(r.owned(func(log logID) bool { return slices.Contains(revoked[log.topic], log.partition) }))
		}),
		kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { r.drop(r.owned(anyLog)) }),
	}, fetchOptions...), nil
}

func namesOf(topics []*topic) []string {
	names := make([]string, len(topics))
	for i, tp := range topics {
		names[i] = tp.name
	}
	return names
}

// assigned tells the client where to start on partitions that the group has given it.
func (r *receiver) assigned(ctx context.Context, given map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	<-r.started
	var logs []logID
	r.mu.Lock()
	for _, tp := range r.topics {
		for number := range given[tp.name] {
			logs = append(logs, tp.log(number))
		}
	}
	r.mu.Unlock()
	// The client asks again if a rebalance came before it had started on them.
	r.handOver(r.owned(func(log logID) bool { return slices.Contains(logs, log) }))

	deadline := time.Now().Add(r.t.config.SessionTimeout)
	for {
		from, err := r.assign(ctx, logs)
		if err == nil || ctx.Err() != nil {
			return from, err
		}
		if !transport.Temporary(err) || time.Now().After(deadline) {
			r.stop(err)
			return nil, err
		}
		_ = pause.For(ctx, fetchWait)
	}
}

// assign takes on logs where their last owner left off.
func (r *receiver) assign(ctx context.Context, logs []logID) (map[string]map[int32]kgo.Offset, error) {
	var known facts
	if !transport.IsReplyQueue(r.queue) {
		var err error
		if known, err = r.t.facts(ctx); err != nil {
			return nil, err
		}
	}
	progress, err := r.t.progress(ctx, r.queue, logs, known)
	if err != nil {
		return nil, err
	}
	// A partition that is out of reach must not hold up the others.
	brief, cancel := context.WithTimeout(ctx, patience/2)
	defer cancel()
	ends, _ := r.t.ends(brief, logs)

	r.mu.Lock()
	defer r.mu.Unlock()
	from := map[string]map[int32]kgo.Offset{}
	for _, log := range logs {
		resumed := progress[log]
		if end, ok := ends[log]; ok {
			resumed = endingAt(resumed, end)
		}
		p := newPartition(log, resumed, r.ordered)
		p.saved, _ = known.position(r.queue, log)
		r.partitions = append(r.partitions, p)
		if from[log.topic] == nil {
			from[log.topic] = map[int32]kgo.Offset{}
		}
		from[log.topic][log.partition] = kgo.NewOffset().At(resumed.Lowest()).WithEpoch(-1)
	}
	signal(r.claimNow)
	return from, nil
}

// handOver lets the handlers of partitions finish, or stops them, and then releases those.
func (r *receiver) handOver(partitions []*partition) {
	if len(partitions) == 0 {
		return
	}
	r.mu.Lock()
	for _, p := range partitions {
		p.leaving = true
	}
	endPoll := r.endPoll
	r.mu.Unlock()
	endPoll() // so that no record of theirs turns up after they have come back

	r.awaitSettled(partitions, r.t.config.Handover)
	r.lose(partitions)
	r.awaitSettled(partitions, stopTimeout)
	r.release(partitions)
}

func (r *receiver) awaitSettled(partitions []*partition, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(r.life, timeout)
	defer cancel()
	for {
		r.mu.Lock()
		busy := slices.ContainsFunc(partitions, func(p *partition) bool { return p.out > 0 && !p.gone })
		r.mu.Unlock()
		if !busy || pause.For(ctx, 10*time.Millisecond) != nil {
			return
		}
	}
}

func (r *receiver) lose(partitions []*partition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range partitions {
		p.lose()
	}
}

// release commits partitions for the last time. If that fails, their next owner
// repeats what was finished since the commit before.
func (r *receiver) release(partitions []*partition) {
	ctx, cancel := context.WithTimeout(r.connected, patience)
	defer cancel()
	r.lose(partitions)
	var saving sync.WaitGroup
	saving.Go(func() { _ = r.savePositions(ctx, partitions) })
	for isWorthRepeating(r.commit(ctx, partitions, true)) && pause.For(ctx, commitEvery) == nil {
		continue
	}
	r.drop(partitions)
	saving.Wait()
}

// drop forgets partitions that are no longer this receiver's.
func (r *receiver) drop(partitions []*partition) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range partitions {
		p.lose()
		p.gone = true
		r.resumeIfRoom(p)
	}
	r.partitions = slices.DeleteFunc(r.partitions, func(p *partition) bool { return p.gone })
}
