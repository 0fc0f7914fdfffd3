package bus

import (
	"context"

	"github.com/claimbus/claimbus/bus/internal/replies"
	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// Stage keeps fitted messages in place of the broker, to pass them to
// [Bus.Forward] later. Package outbox builds on it.
type Stage interface {
	// Check refuses a send before any work is spent on it.
	Check() error
	// Put takes a message whose blobs are stored and held. Until it is
	// forwarded, the stage must keep a mark on its destination.
	Put(ctx context.Context, m Staged) error
}

// Staged is a fitted message on its way into a [Stage].
type Staged struct {
	To          transport.Address
	Destination databus.Destination
	Folder      databus.Folder // of its blobs; zero if it has none
	Envelope    databus.Envelope
}

type stageKey struct{ bus *Bus }

// Via returns a context with which the bus's sends go to a stage. With a nil
// stage they go to the broker again, and a [Request] is allowed. Other buses
// ignore the stage.
//
// A stage that is not nil implies [Bus.ExpectStagedSends].
func (b *Bus) Via(ctx context.Context, stage Stage) context.Context {
	if stage == nil {
		ctx = replies.InTransaction(ctx, false)
	} else {
		b.ExpectStagedSends()
	}
	return context.WithValue(ctx, stageKey{b}, stage)
}

// ExpectStagedSends says that the bus will send through a [Stage]. From then on, a
// broker that is down does not fail [Bus.Health], unless the bus also sends to it directly.
func (b *Bus) ExpectStagedSends() {
	if !b.hasStage.Load() { // a store on every send would make processors contend
		b.hasStage.Store(true)
	}
}

func (b *Bus) stageOf(ctx context.Context) Stage {
	stage, _ := ctx.Value(stageKey{b}).(Stage)
	return stage
}

func (b *Bus) putInStage(ctx context.Context, stage Stage, route *send.Route, m send.Message) error {
	if err := route.Protect(ctx, m.Folder, m.Due); err != nil {
		return err
	}
	return stage.Put(ctx, Staged{To: route.Address, Destination: route.Destination, Folder: m.Folder, Envelope: m.Envelope})
}
