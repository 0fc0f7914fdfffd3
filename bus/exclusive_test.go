package bus_test

import (
	"context"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

// returnsOnClose is oneAtATime for a broker that gets messages back only from Close.
type returnsOnClose struct{ oneAtATime }

func (b returnsOnClose) OpenOrderedReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	r, err := b.OpenReceiver(ctx, queue, prefetch)
	return holdingReceiver{exclusiveReceiver{r}}, err
}

type holdingReceiver struct{ exclusiveReceiver }

func (r holdingReceiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	if op != transport.Release {
		r.Receiver.Settle(ctx, op, ds, errs)
	}
}

func TestAStoppingExclusiveReceiverKeepsItsMessagesBlobs(t *testing.T) {
	simply(t, func(w *world) {
		b := w.openOn(returnsOnClose{oneAtATime{w.broker.Transport}}, w.store, bus.Config{})
		handling, finish := context.WithCancel(ctx)
		defer finish()
		c := serve(w, b, ordered, func(context.Context, *bus.Message[Scan]) error {
			<-handling.Done()
			return nil
		})
		w.send(b, Scan{N: 0}, bus.WithGroup("a"))
		w.send(b, large(1), bus.WithGroup("a"))
		w.after(time.Second)
		c.Pause()
		w.after(pastRetention) // so that the next blob is in another folder, with another hold
		w.send(b, large(2), bus.WithGroup("a"))
		w.after(pastRetention)
		equal(w, "in hand while it stops", c.Stats().InHand, 3)
		equal(w, "messages that the janitor sees", w.ready(), 0)
		w.sweepTwice()

		finish()
		c.Resume()
		w.after(time.Minute)
		equalNumbers(w, numbers(c, "a"), 0, 1, 2)
		equal(w, "in hand", c.Stats().InHand, 0)
	})
}
