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
	// Put takes an envelope whose blobs are stored and held. Until it is
	// forwarded, the stage must keep a mark on the destination of its folder.
	Put(ctx context.Context, to transport.Address, e *databus.Envelope) error
}

// Via sends the message to a stage.
func Via(stage Stage) SendOption { return func(m *Outgoing) { m.stage = stage } }

// Spool is the stage for sends that the broker cannot take now. The bus calls
// Start from Open. From Close it calls Stop, lets sends finish, and calls Close.
type Spool interface {
	Stage
	// Start begins forwarding through b. ctx covers the start only.
	Start(ctx context.Context, b *Bus) error
	// Stop ends the forwarding. Put still works.
	Stop()
	Close() error
}

func (b *Bus) putInStage(ctx context.Context, stage Stage, route *send.Route, m send.Message) error {
	if err := route.Protect(ctx, m.Folder, m.Due); err != nil {
		return err
	}
	return stage.Put(ctx, route.Address, &m.Envelope)
}

// spoolAfter is the longest that a send waits for the broker if there is a spool.
const spoolAfter = time.Second

// spooling tries the broker while that works, and then the spool.
type spooling struct {
	bus    *Bus
	detach func()
}

func (s spooling) Put(ctx context.Context, to transport.Address, e *databus.Envelope) error {
	b, direct := s.bus, ErrPaused
	if b.sender.Trouble() == nil {
		patience := spoolAfter
		if deadline, ok := ctx.Deadline(); ok {
			patience = min(patience, time.Until(deadline)/2)
		}
		brief, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		var ticket *send.Ticket
		if ticket, direct = b.enqueueFitted(brief, to, e, send.Ordinary, nil); ticket != nil {
			if s.detach != nil {
				s.detach()
			}
			direct = ticket.Wait(brief)
		}
		if direct == nil || brief.Err() == nil && !errors.Is(direct, ErrPaused) {
			return direct
		}
	}
	err := b.config.Spool.Put(ctx, to, e)
	if err != nil && errors.Is(direct, ErrOutcomeUnknown) {
		return errors.Join(direct, err)
	}
	return err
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
