package bus

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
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
// stage they go to the broker again. Other buses ignore it.
func (b *Bus) Via(ctx context.Context, stage Stage) context.Context {
	return context.WithValue(ctx, stageKey{b}, stage)
}

func (b *Bus) stageOf(ctx context.Context) Stage {
	stage, _ := ctx.Value(stageKey{b}).(Stage)
	return stage
}

// Spool keeps the sends that the broker cannot take now. The bus calls Start
// from Open. From Close it calls Stop, lets sends finish, and calls Close.
type Spool interface {
	// Start begins forwarding through b. ctx covers the start only.
	Start(ctx context.Context, b *Bus) error
	// Put is [Stage.Put]. It calls queued once m has its place in line, so that
	// one goroutine can pipeline within the spool's memory.
	Put(ctx context.Context, m Staged, queued func()) error
	// Stop ends the forwarding. Put still works.
	Stop()
	Close() error
}

func (b *Bus) putInStage(ctx context.Context, stage Stage, route *send.Route, m send.Message) error {
	if err := route.Protect(ctx, m.Folder, m.Due); err != nil {
		return err
	}
	return stage.Put(ctx, Staged{To: route.Address, Destination: route.Destination, Folder: m.Folder, Envelope: m.Envelope})
}

const (
	// spoolAfter is the longest that a send waits for the broker if there is a spool.
	spoolAfter = time.Second
	// spoolFor is how long later sends are then spared that wait.
	spoolFor = 5 * time.Second
)

// spooling tries the broker while that works, and the spool while it does not.
type spooling struct {
	bus    *Bus
	detach func() // nil unless the send is asynchronous
}

func (spooling) Check() error { return nil }

func (s spooling) Put(ctx context.Context, m Staged) error {
	b := s.bus
	if s.detach == nil {
		s.detach = func() {}
	}
	silent := b.silentAt.Load()
	if b.sender.Trouble() == nil && (silent == nil || time.Since(*silent) > spoolFor) {
		settled, direct := s.tryBroker(ctx, m)
		if settled {
			return direct
		}
		err := b.config.Spool.Put(ctx, m, s.detach)
		if err != nil && errors.Is(direct, ErrOutcomeUnknown) {
			return errors.Join(err, direct)
		}
		return err
	}
	err := b.config.Spool.Put(ctx, m, s.detach)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// The trouble may be with another destination, which has filled the spool.
	if _, direct := s.tryBroker(ctx, m); direct != nil {
		return errors.Join(err, direct)
	}
	return nil
}

// tryBroker sends m with little patience. The send is settled if the broker
// took it, or refused it in a way that waiting would not cure.
func (s spooling) tryBroker(ctx context.Context, m Staged) (settled bool, err error) {
	patience := spoolAfter
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ticket, err := s.bus.enqueueFitted(brief, m.To, &m.Envelope, send.Ordinary, nil)
	if ticket != nil {
		s.detach()
		err = ticket.Wait(brief)
	}
	late := err != nil && brief.Err() != nil
	if late && patience == spoolAfter && ctx.Err() == nil {
		s.bus.silentAt.Store(new(time.Now()))
	}
	return !late && !errors.Is(err, ErrPaused), err
}

// Forward sends an envelope that a [Stage] kept, as it is. It obeys
// [Bus.Pause] and [Config.SendRate], and passes no middleware.
func (b *Bus) Forward(ctx context.Context, to transport.Address, e *databus.Envelope) *Pending {
	return b.resend(ctx, to, e, send.Ordinary)
}

// Replay sends a dead letter's envelope to a queue again, with the same ID and
// fresh attempts. It obeys [Config.RecoveryRate] alone. Package deadletter
// builds on it.
func (b *Bus) Replay(ctx context.Context, queue string, e *databus.Envelope) *Pending {
	replayed := *e
	replayed.Headers = wire.Read(e.Headers).Replayed().Apply(e.Headers)
	return b.resend(ctx, transport.Address{Name: queue}, &replayed, send.Recovery)
}

func (b *Bus) resend(ctx context.Context, to transport.Address, e *databus.Envelope, class send.Class) *Pending {
	p := &Pending{id: e.ID, to: to}
	if !b.sends.enter() {
		p.err = ErrClosed
	} else if p.ticket, p.err = b.enqueueFitted(ctx, to, e, class, func(error) { b.sends.leave() }); p.err != nil {
		b.sends.leave()
	}
	return p
}

// enqueueFitted starts sending an envelope that was fitted earlier.
func (b *Bus) enqueueFitted(ctx context.Context, to transport.Address, e *databus.Envelope, class send.Class, done func(error)) (*send.Ticket, error) {
	route, err := b.sender.Route(to)
	if err != nil {
		return nil, err
	}
	if class == send.Recovery {
		err = waitFor(ctx, b.recoveryLimit)
	} else {
		err = b.awaitTurn(ctx)
	}
	if err != nil {
		return nil, err
	}
	summary, _ := e.Summary() // one that cannot be read still travels
	m := send.Message{Envelope: *e, Folder: summary.Folder, Due: wire.Read(e.Headers).Due, Class: class, Done: done}
	m.Envelope.Headers = maps.Clone(e.Headers)
	return route.Enqueue(ctx, m), nil
}
