package transporttest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

func (f *fixture) packingBus(queue transport.Address) *bus.Bus {
	f.Helper()
	b, err := bus.Open(f.ctx, bus.Config{Transport: f.tr, Store: memstore.New(), Logger: slog.New(slog.DiscardHandler), Pack: []string{queue.Name}})
	f.must("open a bus", err)
	f.Cleanup(func() { _ = b.Close() })
	return b
}

// sendPacked sends bursts of numbered letters until some have shared a pack, and
// returns how many it sent.
func (f *fixture) sendPacked(b *bus.Bus, queue transport.Address, content []byte, options ...bus.SendOption) (sent int) {
	f.Helper()
	for b.Stats().Packed == 0 {
		pending := make([]*bus.Pending, 80)
		for i := range pending {
			pending[i] = b.SendAsync(f.ctx, queue.Name, letter{Text: fmt.Sprint(sent), Bytes: content}, options...)
			sent++
		}
		for _, p := range pending {
			_, err := p.Wait(f.ctx)
			f.must("send", err)
		}
	}
	return sent
}

// testPacks sends full packs, in which one message fails once.
func testPacks(f *fixture) {
	queue := f.queue()
	content := make([]byte, min(f.limit(queue)/32, 4<<10))
	rand.Read(content)
	b := f.packingBus(queue)
	sent := f.sendPacked(b, queue, content)

	var seen sync.Map
	var arrived atomic.Int64
	f.serve(b, queue, bus.EndpointConfig{Backoff: []time.Duration{time.Millisecond}}, func(_ context.Context, m *bus.Message[letter]) error {
		if m.Body.Text == "40" && m.Attempt == 1 {
			return errors.New("try again")
		}
		if !bytes.Equal(m.Body.Bytes, content) {
			f.Errorf("message %s changed on its way", m.Body.Text)
		}
		if _, repeated := seen.LoadOrStore(m.Body.Text, true); !repeated {
			arrived.Add(1)
		}
		return nil
	})
	f.until("all are handled", func() bool { return arrived.Load() == int64(sent) })
}

// testOrderInPacks is the same for one group.
func testOrderInPacks(f *fixture) {
	_, queue := f.orderedQueue()
	b := f.packingBus(queue)
	sent := f.sendPacked(b, queue, nil, bus.WithGroup("a"))

	var next atomic.Int64
	config := bus.EndpointConfig{Ordered: true, Backoff: []time.Duration{time.Millisecond}}
	f.serve(b, queue, config, func(_ context.Context, m *bus.Message[letter]) error {
		var n int64
		_, _ = fmt.Sscan(m.Body.Text, &n)
		if due := next.Load(); n > due {
			f.Errorf("message %d came before %d", n, due)
		}
		if n == 40 && m.Attempt == 1 {
			return errors.New("try again")
		}
		next.CompareAndSwap(n, n+1)
		return nil
	})
	f.until("all are handled", func() bool { return next.Load() == int64(sent) })
}
