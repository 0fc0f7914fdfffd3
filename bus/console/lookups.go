package console

import (
	"context"
	"net/http"
	"sync"
	"time"
)

const (
	// patience is how long a page waits for a background read, so that it shows
	// progress only for one that is slow.
	patience = 100 * time.Millisecond
	// maxLookups is how many of one kind are kept, or run at once.
	maxLookups = 16
)

// lookups are reads that may be slow. They run in the background, and pages
// share them by name.
type lookups[T any] struct {
	maxAge time.Duration

	mu     sync.Mutex
	byName map[string]*lookup[T]
}

// lookup is what a read has found so far.
type lookup[T any] struct {
	Value T
	// Done says that Value is whole. It stays so while a newer one is read.
	Done bool
	Err  error

	running chan struct{} // nil when it is not; closed when it ends
	expires time.Time
}

// reader reads a value, and may report parts of it on the way.
type reader[T any] func(ctx context.Context, report func(T)) (T, error)

// get starts read unless its value is fresh, and waits a moment for it.
func (s *lookups[T]) get(c *Console, r *request, name string, read reader[T]) (lookup[T], error) {
	s.mu.Lock()
	l := s.findOrAdd(name)
	if l == nil {
		s.mu.Unlock()
		return lookup[T]{}, &refusal{http.StatusTooManyRequests, "Too many searches are running", "Try again when some have ended."}
	}
	if l.running == nil && time.Now().After(l.expires) {
		l.running = make(chan struct{})
		c.inBackground(func(ctx context.Context) { s.run(ctx, l, read) })
	}
	running := l.running
	s.mu.Unlock()

	if running != nil {
		r.await(running, patience)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return *l, nil
}

// findOrAdd returns nil if there is no room.
func (s *lookups[T]) findOrAdd(name string) *lookup[T] {
	if l := s.byName[name]; l != nil {
		return l
	}
	for other, l := range s.byName {
		if len(s.byName) >= maxLookups && l.running == nil {
			delete(s.byName, other)
		}
	}
	if len(s.byName) >= maxLookups {
		return nil
	}
	if s.byName == nil {
		s.byName = map[string]*lookup[T]{}
	}
	s.byName[name] = &lookup[T]{}
	return s.byName[name]
}

func (s *lookups[T]) run(ctx context.Context, l *lookup[T], read reader[T]) {
	value, err := read(ctx, func(part T) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !l.Done {
			l.Value = part
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	close(l.running)
	*l = lookup[T]{Value: value, Done: true, Err: err, expires: time.Now().Add(s.maxAge)}
	if err != nil {
		l.expires = time.Now().Add(whileIdle)
	}
}

// forget drops what has been read, since an action has changed it.
func (s *lookups[T]) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.byName)
}

func (r *request) await(done <-chan struct{}, atMost time.Duration) {
	select {
	case <-done:
	case <-time.After(atMost):
	case <-r.Context().Done():
	}
}
