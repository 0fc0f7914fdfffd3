package deadletter_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec/encrypt"
)

func TestABusWithKeysShowsALetterThatDiedForBeingPlaintext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx, broker := t.Context(), memqueue.New(memqueue.Config{})
		defer broker.Close()
		b, err := bus.Open(ctx, bus.Config{Transport: broker, Store: memstore.New(), Cipher: encrypt.Generate(), Logger: slog.New(slog.DiscardHandler)})
		check(err)
		defer b.Close()
		ep := b.Endpoint("work", bus.EndpointConfig{})
		bus.HandleRaw(ep, func(context.Context, *bus.Message[[]byte]) error { return nil })
		go func() { _ = ep.Run(ctx) }()
		synctest.Wait()

		const body = `{"Number":7}`
		errs := make([]error, 1)
		broker.Send(ctx, transport.Address{Name: "work"}, []transport.Outgoing{{Envelope: transport.Envelope{ID: "7", Body: []byte(body)}}}, errs)
		check(errs[0])
		synctest.Wait()

		box, shown := deadletter.Of(b), ""
		for letter, err := range box.List(ctx, deadletter.Filter{}) {
			check(err)
			m, err := box.Show(ctx, letter.Key)
			check(err)
			payload, err := m.Payload(ctx)
			check(err)
			shown += string(payload.Body)
		}
		if shown != body {
			t.Fatalf("the letters have %q", shown)
		}
	})
}
