package bus_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
)

func (w *world) erase(selection janitor.Selection) janitor.Plan {
	w.Helper()
	plan, err := janitor.PlanErase(ctx, w.store, selection)
	w.must(err)
	result, err := janitor.Erase(ctx, w.store, plan, janitor.EraseOptions{})
	w.must(err)
	equal(w, "result", result, janitor.Erased{Deleted: plan.Total()})
	return plan
}

// kept counts blobs, dead letters, archived letters and counters.
func (w *world) kept() string {
	archived := len(w.keys("archive")) - len(w.keys("archive/actions"))
	return fmt.Sprint(len(w.keys("blobs")), len(w.keys("dead")), archived, len(w.keys("counters")))
}

func forwardTo(b *bus.Bus, queue string) func(context.Context, *bus.Message[Pair]) error {
	return func(ctx context.Context, m *bus.Message[Pair]) error {
		_, err := b.Send(ctx, queue, m.Body)
		return err
	}
}

func TestEraseFollowsAMessageEverywhere(t *testing.T) {
	for _, config := range []bus.Config{{}, {Cipher: encrypt.Generate()}} {
		simply(t, func(w *world) {
			b := w.open(config)
			serve(w, b, bus.EndpointConfig{}, forwardTo(b, "second"))
			serveQueue(w, b, "second", bus.EndpointConfig{}, forwardTo(b, "third"))
			serveQueue(w, b, "third", bus.EndpointConfig{}, func(context.Context, *bus.Message[Pair]) error { return bus.Permanent(io.EOF) })
			serveQueue(w, b, "flaky", bus.EndpointConfig{}, func(context.Context, *bus.Message[Note]) error { return io.EOF })
			send := func(id string) {
				w.send(b, Pair{A: databus.FromBytes(noise(1, 200_000))}, bus.WithID(id))
				_, err := b.Send(ctx, "flaky", Note{}, bus.WithID(id))
				w.must(err)
				w.after(time.Second)
			}
			send("ann/1")
			records := ledger.New(w.store, nil)
			for letter, err := range records.DeadLetters(ctx) {
				w.must(err)
				_, err = records.ArchiveLetter(ctx, letter.Parsed, time.Now().Add(time.Hour))
				w.must(err)
			}
			send("ann")
			equal(w, "before, with two notes each", w.kept(), "10 1 1 2")

			w.erase(janitor.Selection{IDs: []string{"ann/1"}})
			equal(w, "after one", w.kept(), "5 1 0 1")
			w.erase(janitor.Selection{IDs: []string{"ann/1", "ann/2"}})
			equal(w, "after IDs that only look like items", w.kept(), "5 1 0 1")
			w.erase(janitor.Selection{IDs: []string{"ann"}, KeepForwarded: true})
			equal(w, "without the copies", w.kept(), "4 1 0 0")
			w.erase(janitor.Selection{IDs: []string{"ann"}})
			equal(w, "after both", w.kept(), "0 0 0 0")
		})
	}
}

func TestEraseABatchItemAndAnUpload(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		batch, err := b.SendBatch(ctx, "work", []any{large(1), large(2)})
		w.must(err)
		plan := w.erase(janitor.Selection{IDs: []string{batch + "/2"}})
		equal(w, "the plan warns", len(plan.Messages) == 1 && plan.Messages[0].WholeBatch, true)
		w.erase(janitor.Selection{IDs: []string{w.send(b, Pair{A: w.upload(b, noise(1, 9000)).Blob})}})
		equal(w, "left", w.kept(), "0 0 0 0")

		var erased []string
		for action, err := range ledger.New(w.store, nil).Actions(ctx) {
			w.must(err)
			erased = append(erased, action.Messages[0].ID)
		}
		equal(w, "it is on record", len(erased) == 2 && strings.Contains(fmt.Sprint(erased), batch), true)
	})
}

func TestEraseDeletesOnlyWhatItShowed(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		plan, err := janitor.PlanErase(ctx, w.store, janitor.Selection{IDs: []string{w.send(b, large(1))}})
		w.must(err)
		serve(w, b, bus.EndpointConfig{}, func(context.Context, *bus.Message[Scan]) error { return bus.Permanent(io.EOF) })
		w.after(time.Second)
		_, err = janitor.Erase(ctx, w.store, plan, janitor.EraseOptions{})
		w.failsWith(err, janitor.ErrNotErased, "dead letter")
		equal(w, "left", w.kept(), "0 1 0 0")
	})
}

func TestTheWayToADeadLettersCopyOutlivesTheRetention(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{Retention: time.Hour})
		serve(w, b, bus.EndpointConfig{}, forwardTo(b, "second"))
		serveQueue(w, b, "second", bus.EndpointConfig{}, func(context.Context, *bus.Message[Pair]) error { return bus.Permanent(io.EOF) })
		id := w.send(b, Pair{A: databus.FromBytes(noise(1, 200_000))})
		w.after(8 * time.Hour)
		w.sweep()
		equal(w, "the copy and its note", w.kept(), "2 1 0 0")
		w.erase(janitor.Selection{IDs: []string{id}})
		equal(w, "left", w.kept(), "0 0 0 0")
	})
}

func TestEraseTakesTheReplyWithItsRequest(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{Cipher: encrypt.Generate()})
		serve(w.world, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			return m.Reply(ctx, Scan{Thumb: noise(1, 200_000)})
		})
		for _, id := range []string{"ann", "bob"} {
			_, err := bus.Request[Scan](ctx, b, "work", Note{}, bus.WithID(id))
			w.must(err)
		}
		equal(w.world, "before, with a note each", w.kept(), "4 0 0 0")
		w.erase(janitor.Selection{IDs: []string{"ann"}})
		equal(w.world, "after one", w.kept(), "2 0 0 0")
		w.erase(janitor.Selection{IDs: []string{"bob"}})
		equal(w.world, "after both", w.kept(), "0 0 0 0")
	})
}

func TestAnErasedMessageDoesNotHoldUpItsGroup(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		serveQueue(w.world, b, "before", bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Pair]) error {
			_, err := b.Send(ctx, "work", m.Body, bus.WithGroup("g"))
			return err
		})
		large := func() Pair { return Pair{A: databus.FromBytes(noise(1, 200_000))} }
		_, err := b.Send(ctx, "before", large(), bus.WithID("forwarded"))
		w.must(err)
		w.after(time.Second)
		for _, id := range []string{"erased", "next", "lost", "behind"} {
			w.send(b, large(), bus.WithID(id), bus.WithGroup("g"))
		}
		w.erase(janitor.Selection{IDs: []string{"erased", "forwarded"}})
		for _, key := range w.keys("blobs") {
			if strings.Contains(key, databus.MessageUUID("lost").String()) {
				w.must(w.store.Delete(ctx, key))
			}
		}
		var handled list[string]
		serve(w.world, b, bus.EndpointConfig{Ordered: true}, func(ctx context.Context, m *bus.Message[Pair]) error {
			r, err := m.Body.A.Open(ctx)
			if err != nil {
				return err
			}
			defer r.Close()
			if _, err := io.Copy(io.Discard, r); err != nil {
				return err
			}
			handled.add(m.ID)
			return nil
		})
		w.after(time.Second)
		equal(w.world, "handled, while a blob that is only missing is waited for", fmt.Sprint(handled.all()), "[next]")
		equal(w.world, "dead letters", len(w.keys("dead")), 2)
	})
}
