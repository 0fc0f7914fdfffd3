package watermill_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus/watermill"
)

const (
	topic = "orders"
	limit = 4096
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

func text(size int) []byte { return bytes.Repeat([]byte("claim check "), size/12+1)[:size] }

// flakyStore fails while it has an error, and counts the reads.
type flakyStore struct {
	blobstore.Driver
	err  atomic.Pointer[error]
	gets atomic.Int64
}

func (s *flakyStore) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	s.gets.Add(1)
	if err := s.err.Load(); err != nil {
		return nil, *err
	}
	return s.Driver.Get(ctx, key, offset)
}

func (s *flakyStore) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if err := s.err.Load(); err != nil {
		return *err
	}
	return s.Driver.Put(ctx, key, r, size)
}

// lockedLog is a log that a test can read while it is written.
type lockedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedLog) count(phrase string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.text.String(), phrase)
}

// rig is a broker in memory with decorators round it. It is for a synctest bubble.
type rig struct {
	watermill.Decorators
	t      *testing.T
	broker *gochannel.GoChannel
	store  *flakyStore
	log    *lockedLog
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, store: &flakyStore{Driver: memstore.New().Driver()}, log: new(lockedLog)}
	// With no buffer it waits on a mutex, which stops the bubble's clock.
	r.broker = gochannel.NewGoChannel(gochannel.Config{Persistent: true, OutputChannelBuffer: 100}, nil)
	t.Cleanup(func() { check(t, r.broker.Close()) })
	r.Decorators = watermill.Decorators{Store: blobstore.New(r.store), Limit: limit, Logger: slog.New(slog.NewTextHandler(r.log, nil))}
	return r
}

func (r *rig) publish(topic string, messages ...*message.Message) {
	r.t.Helper()
	publisher, err := r.Publisher(r.broker)
	check(r.t, err)
	check(r.t, publisher.Publish(topic, messages...))
}

func (r *rig) subscribe(topic string) <-chan *message.Message {
	r.t.Helper()
	subscriber, err := r.Subscriber(r.broker)
	check(r.t, err)
	messages, err := subscriber.Subscribe(r.t.Context(), topic)
	check(r.t, err)
	return messages
}

// raw subscribes with no decorator.
func (r *rig) raw(topic string) <-chan *message.Message {
	r.t.Helper()
	messages, err := r.broker.Subscribe(r.t.Context(), topic)
	check(r.t, err)
	return messages
}

// fitted returns what a decorated publisher makes of m.
func (r *rig) fitted(m *message.Message) *message.Message {
	r.t.Helper()
	var sent recorder
	publisher, err := r.Publisher(&sent)
	check(r.t, err)
	check(r.t, publisher.Publish(topic, m))
	return sent[0]
}

func (r *rig) blobs() (keys []string) {
	r.t.Helper()
	for entry, err := range r.Store.Walk(r.t.Context(), "blobs") {
		check(r.t, err)
		keys = append(keys, entry.Key)
	}
	return keys
}

// poison gives the rig a poison queue, and returns the errors that go to it.
func (r *rig) poison() <-chan error {
	causes := make(chan error, 100)
	r.PoisonQueue = func(h message.HandlerFunc) message.HandlerFunc {
		return func(m *message.Message) ([]*message.Message, error) {
			_, err := h(m)
			causes <- err
			m.Metadata.Set("reason_poisoned", err.Error())
			return nil, r.broker.Publish("poison", m)
		}
	}
	return causes
}

type recorder []*message.Message

func (r *recorder) Publish(_ string, messages ...*message.Message) error {
	*r = append(*r, messages...)
	return nil
}

func (r *recorder) Close() error { return nil }

// take returns the next message, acknowledged.
func take(t *testing.T, messages <-chan *message.Message) *message.Message {
	t.Helper()
	m := next(t, messages)
	m.Ack()
	return m
}

func next[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatal("nothing came")
	}
	return value
}

func wantNothing(t *testing.T, messages <-chan *message.Message, within time.Duration) {
	t.Helper()
	select {
	case m := <-messages:
		t.Fatalf("got %.80q", m.Payload)
	case <-time.After(within):
	}
}

func wantSame(t *testing.T, got, want *message.Message) {
	t.Helper()
	if !got.Equals(want) {
		t.Fatalf("got %q %v %.60q, want %q %v %.60q", got.UUID, got.Metadata, got.Payload, want.UUID, want.Metadata, want.Payload)
	}
}
