package ops

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/presence"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
)

// trial is a queue and a store folder of the doctor's own.
type trial struct {
	bus         *bus.Bus
	queue       string
	destination databus.Destination
	limit       int  // of the broker
	declared    bool // the queue may exist
}

func newTrial(b *bus.Bus) (*trial, error) {
	queue := presence.DoctorPrefix + strings.ToLower(rand.Text()[:12])
	route, err := b.Transport().Route(transport.Address{Name: queue})
	return &trial{bus: b, queue: queue, destination: databus.Queue(route.Name), limit: route.Limit}, err
}

// tryStore writes, reads and lists a blob, and returns how far the store's clock is off.
func (t *trial) tryStore(ctx context.Context) (skew time.Duration, err error) {
	store, content, before := t.bus.Store(), []byte(t.queue), time.Now()
	// If this cannot be deleted now, it has a name that the janitor knows.
	dir := layout.NewFolder(t.destination, before, trialRetention).Dir()
	key := dir + "/" + databus.MessageUUID(t.queue).String() + "." + databus.Digest(content)
	if err := store.PutBytes(ctx, key, content); err != nil {
		return 0, err
	}
	after := time.Now()
	r, err := store.Get(ctx, key)
	if err != nil {
		return 0, err
	}
	defer r.Close()
	if err := expect(r, content); err != nil {
		return 0, err
	}
	if err := ledger.Of(t.bus.DataBus()).Ping(ctx); err != nil {
		return 0, fmt.Errorf("a missing key must read as missing: %w", err)
	}
	for entry, err := range store.List(ctx, dir) {
		if err != nil || entry.Key == key {
			return max(before.Sub(entry.Modified), entry.Modified.Sub(after), 0), err
		}
	}
	return 0, errors.New("a blob that was just written is not listed")
}

const (
	trialRetention = time.Hour
	// trialSize is over the most that a bus puts in a message by default.
	trialSize = 1<<20 + 1
)

type trialMessage struct{ Data databus.Blob }

// roundTrip sends a message that has to move to the store, and receives it.
func (t *trial) roundTrip(ctx context.Context) error {
	content := make([]byte, trialSize)
	rand.Read(content)
	outcome := make(chan error, 1)
	endpoint := t.bus.Endpoint(t.queue, bus.EndpointConfig{Concurrency: 1})
	bus.Handle(endpoint, func(ctx context.Context, m *bus.Message[trialMessage]) error {
		r, err := m.Body.Data.Open(ctx)
		if err == nil {
			err = expect(r, content)
		}
		select {
		case outcome <- err:
		default: // a duplicate
		}
		return nil // a retry or a dead letter would be more to clean up
	})
	err := endpoint.Declare(ctx)
	t.declared = !errors.Is(err, bus.ErrDenied)
	if err != nil {
		return err
	}
	if _, err := t.bus.Send(ctx, t.queue, trialMessage{Data: databus.FromBytes(content)}); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- endpoint.Run(running) }()
	select {
	case err := <-outcome:
		stop()
		return errors.Join(err, <-ended)
	case err := <-ended:
		return fmt.Errorf("the message was sent, and did not arrive: %w", errors.Join(err, ctx.Err()))
	}
}

func expect(r io.Reader, want []byte) error {
	got, err := io.ReadAll(io.LimitReader(r, int64(len(want))+1))
	if err == nil && !bytes.Equal(got, want) {
		return errors.New("what was read is not what was written")
	}
	return err
}

func (t *trial) removeQueue(ctx context.Context) error {
	remover, ok := t.bus.Transport().(transport.Remover)
	if !ok {
		return errors.New("this transport cannot delete a queue")
	}
	return remover.Remove(ctx, t.queue)
}

func (t *trial) removeFromStore(ctx context.Context) error {
	return errors.Join(
		ledger.Of(t.bus.DataBus()).ForgetMark(ctx, t.destination, ledger.Holder(t.destination)),
		deleteBelow(ctx, t.bus.Store(), layout.BlobRoot+"/"+string(t.destination)),
	)
}

func deleteBelow(ctx context.Context, store *blobstore.Store, dir string) error {
	var keys []string
	for entry, err := range store.Walk(ctx, dir) {
		if err != nil {
			return err
		}
		keys = append(keys, entry.Key)
	}
	return store.Delete(ctx, keys...)
}
