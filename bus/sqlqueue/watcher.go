package sqlqueue

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// pace is how hard a transport works one kind of database.
type pace struct {
	concurrency int
	// A receiver that was busy polls at intervals that grow from the first to the
	// second. The watcher goes on from there.
	shortestPoll, longestPoll time.Duration
	// searchEvery is how often, at least, the watcher searches every queue.
	searchEvery time.Duration
}

var paces = map[Dialect]pace{
	SQLite:   {concurrency: 1, shortestPoll: time.Millisecond, longestPoll: 50 * time.Millisecond, searchEvery: time.Second},
	Postgres: {concurrency: 2, shortestPoll: 20 * time.Millisecond, longestPoll: time.Second, searchEvery: time.Second},
}

// searchTimeout is for a connection that has died without a word.
const searchTimeout = time.Minute

// watcher wakes a transport's receivers. It searches all of their queues with
// one statement, so that an idle receiver runs none.
type watcher struct {
	transport *Transport
	hurry     chan struct{} // asks for a search
	listening atomic.Bool
	running   sync.WaitGroup

	mu        sync.Mutex
	started   bool
	receivers map[string][]*receiver // by queue
}

func newWatcher(t *Transport) *watcher {
	return &watcher{transport: t, hurry: make(chan struct{}, 1), receivers: map[string][]*receiver{}}
}

// add starts the watcher with the first receiver. It runs until Close.
func (w *watcher) add(r *receiver) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.transport.open.Err() != nil {
		return errClosed
	}
	w.receivers[r.queue] = append(w.receivers[r.queue], r)
	if !w.started {
		w.started = true
		w.running.Go(w.poll)
		w.running.Go(w.listen)
	}
	return nil
}

func (w *watcher) remove(r *receiver) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.receivers[r.queue] = slices.DeleteFunc(w.receivers[r.queue], func(other *receiver) bool { return other == r })
	if len(w.receivers[r.queue]) == 0 {
		delete(w.receivers, r.queue)
	}
}

func (w *watcher) all() []*receiver {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Concat(slices.Collect(maps.Values(w.receivers))...)
}

func (w *watcher) queues() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.receivers))
}

func (w *watcher) idle() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.receivers) == 0
}

// wake wakes the receivers of a queue.
func (w *watcher) wake(queue string, certain bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.receivers[queue] {
		r.wake(certain)
	}
}

// stored tells the watcher of a send through its own transport.
func (w *watcher) stored(to transport.Address) {
	switch {
	case !to.Topic:
		w.wake(to.Name, true)
	case !w.listening.Load(): // a listener hears which queues subscribe
		w.searchSoon()
	}
}

func (w *watcher) searchSoon() {
	select {
	case w.hurry <- struct{}{}:
	default:
	}
}

// poll searches when it is asked to, when a message has been stored, and now and
// then for leases and delays that end.
func (w *watcher) poll() {
	ctx, pace := w.transport.open, w.transport.pace
	var lastID int64
	var searchedAt time.Time
	for {
		asked := false
		select {
		case <-w.hurry:
			asked = true
		case <-time.After(pace.longestPoll):
		case <-ctx.Done():
			return
		}
		if w.idle() {
			continue
		}
		id := w.lastID(ctx)
		if !asked && id == lastID && time.Since(searchedAt) < pace.searchEvery {
			continue
		}
		lastID = id
		searchedAt = time.Now()
		w.search(ctx)
		// One busy queue must not keep it searching a thousand idle ones.
		if pause.For(ctx, min(20*time.Since(searchedAt), pace.searchEvery)) != nil {
			return
		}
	}
}

// lastID is zero on an error, which the search then meets too.
func (w *watcher) lastID(ctx context.Context) int64 {
	id, _ := w.transport.table.LastID(ctx)
	return id
}

func (w *watcher) search(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, searchTimeout)
	defer cancel()
	queues := w.queues()
	due, err := w.transport.table.DueSoon(ctx, queues)
	if err != nil {
		due = queues // each receiver looks, and reports what is wrong
	}
	for _, queue := range due {
		w.wake(queue, false)
	}
}

// listen wakes receivers sooner than poll does, for as long as it works.
func (w *watcher) listen() {
	t := w.transport
	if t.config.Listen == nil {
		return
	}
	for {
		err := t.config.Listen(t.open, t.table.DB().Pool, t.table.Channel(), w.notified)
		w.listening.Store(false)
		if errors.Is(err, errors.ErrUnsupported) || pause.For(t.open, time.Second) != nil {
			return
		}
	}
}

func (w *watcher) notified(queue string) {
	w.listening.Store(true)
	if queue == "" {
		w.searchSoon()
	} else {
		w.wake(queue, true)
	}
}
