package ops

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/internal/layout"
)

// MonitorConfig sets up a [Monitor]. The zero value only reads.
type MonitorConfig struct {
	Limits Limits
	// Every is the pause between reads of the status and of the queues. The default
	// is a minute.
	Every time.Duration
	// UsageEvery is the pause between listings of all blobs. The default is 30 minutes.
	UsageEvery time.Duration
	// KeepHistory writes a [Point] each hour. A write that fails is left out.
	KeepHistory bool
}

// Overview is the last that a [Monitor] has read. Each part is nil until it has
// been read once, and must not be changed.
type Overview struct {
	Status *Status `json:"status"`
	// Queues stays as it was if the store cannot be read.
	Queues *Queues `json:"queues"`
	// Usage is partial while its first listing runs, and stays as it was if a later
	// one fails.
	Usage    *Usage    `json:"usage"`
	Problems []Problem `json:"problems"` // alerts first
}

// Monitor reads a system in the background, so that pages and scrapes neither wait
// nor add to the load. It is safe for concurrent use.
type Monitor struct {
	system                 *System
	config                 MonitorConfig
	wakeStatus, wakeQueues chan struct{}

	mu   sync.Mutex
	last Overview
}

// Monitor returns a monitor, which does nothing until it runs.
func (s *System) Monitor(config MonitorConfig) *Monitor {
	config.Every = cmp.Or(max(config.Every, 0), time.Minute)
	config.UsageEvery = cmp.Or(max(config.UsageEvery, 0), 30*time.Minute)
	return &Monitor{system: s, config: config, wakeStatus: make(chan struct{}, 1), wakeQueues: make(chan struct{}, 1)}
}

// Run reads until ctx ends. The parts are read side by side, so that a broker which
// is down, or a long listing, holds up no other.
func (m *Monitor) Run(ctx context.Context) {
	var loops sync.WaitGroup
	loops.Go(func() { repeat(ctx, m.config.Every, m.wakeQueues, m.readQueues) })
	loops.Go(func() { repeat(ctx, m.config.UsageEvery, nil, m.readUsage) })
	var remembered Point
	repeat(ctx, m.config.Every, m.wakeStatus, func(ctx context.Context) {
		m.readStatus(ctx)
		remembered = m.remember(ctx, remembered)
	})
	loops.Wait()
}

// repeat spends a fifth of its time reading at most, however large the store is.
func repeat(ctx context.Context, every time.Duration, wake <-chan struct{}, read func(context.Context)) {
	for ctx.Err() == nil {
		began := time.Now()
		read(ctx)
		select {
		case <-ctx.Done():
		case <-wake:
		case <-time.After(max(every, 4*time.Since(began))):
		}
	}
}

// Refresh has the status and the queues read again soon. It does not wait.
func (m *Monitor) Refresh() {
	for _, wake := range []chan struct{}{m.wakeStatus, m.wakeQueues} {
		select {
		case wake <- struct{}{}:
		default:
		}
	}
}

// Overview returns at once.
func (m *Monitor) Overview() Overview {
	m.mu.Lock()
	o := m.last
	m.mu.Unlock()
	o.Problems = []Problem{}
	if o.Queues != nil {
		o.Problems = slices.Concat(o.Problems, o.Queues.Problems)
	}
	if o.Status != nil {
		o.Problems = slices.Concat(o.Problems, o.Status.Problems)
	}
	o.Problems = alertsFirst(o.Problems)
	return o
}

func (m *Monitor) readStatus(ctx context.Context) {
	if status, err := m.system.Status(ctx, m.config.Limits); err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.last.Status = &status
	}
}

func (m *Monitor) readQueues(ctx context.Context) {
	if queues, err := m.system.Queues(ctx); err == nil { // the status reports the store
		m.mu.Lock()
		defer m.mu.Unlock()
		m.last.Queues = &queues
	}
}

func (m *Monitor) readUsage(ctx context.Context) {
	keep := func(u Usage) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.last.Usage == nil || !m.last.Usage.Listed() || u.Listed() {
			m.last.Usage = &u
		}
	}
	if u, err := m.system.Usage(ctx, keep); err == nil {
		keep(u)
	}
}

// remember writes the point of this hour, and again once it has the stored bytes.
func (m *Monitor) remember(ctx context.Context, last Point) Point {
	o := m.Overview()
	if !m.config.KeepHistory || o.Status == nil || len(o.Status.Errors) > 0 {
		return last
	}
	p := o.Status.Point()
	if o.Usage != nil && o.Usage.Listed() && time.Since(o.Usage.Time) < time.Hour {
		p.StoredBytes = &o.Usage.Blobs.Bytes
	}
	if layout.HourOf(p.Time) == layout.HourOf(last.Time) && (last.StoredBytes != nil || p.StoredBytes == nil) {
		return last
	}
	_ = m.system.Remember(ctx, p) // a gap in a chart shows it
	return p
}
