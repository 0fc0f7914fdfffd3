package bus

import (
	"context"
	"errors"
	"time"

	"github.com/claimbus/claimbus/bus/internal/send"
)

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

const (
	// spoolAfter is the longest that a send waits for the broker if there is a spool.
	spoolAfter = time.Second
	// spoolFor is how long later sends to that destination are then spared that wait.
	spoolFor = 5 * time.Second
)

// spooling tries the broker while that works, and the spool while it does not.
type spooling struct {
	bus      *Bus
	outgoing *Outgoing
}

// queued lets the caller of SendAsync go on, and the next send of the group.
func (s spooling) queued() {
	s.outgoing.place.Leave()
	if s.outgoing.accepted != nil {
		s.outgoing.accepted()
	}
}

func (spooling) Check() error { return nil }

func (s spooling) Put(ctx context.Context, m Staged) error {
	b := s.bus
	if place := s.outgoing.place; place != nil {
		// Always through the spool, which may hold earlier messages of the group.
		if err := place.AwaitTurn(ctx); err != nil {
			return err
		}
		return b.config.Spool.Put(ctx, m, s.queued)
	}
	route, err := b.sender.Route(m.To)
	if err != nil {
		return err
	}
	if route.Trouble() == nil && !route.SilentWithin(spoolFor) {
		settled, direct := s.tryBroker(ctx, route, m)
		if settled {
			return direct
		}
		err := b.config.Spool.Put(ctx, m, s.queued)
		if err != nil && errors.Is(direct, ErrOutcomeUnknown) {
			return errors.Join(err, direct)
		}
		return err
	}
	err = b.config.Spool.Put(ctx, m, s.queued)
	if err == nil || ctx.Err() != nil {
		return err
	}
	// The spool is full, and the trouble may be over.
	if _, direct := s.tryBroker(ctx, route, m); direct != nil {
		return errors.Join(err, direct)
	}
	return nil
}

// tryBroker sends m with little patience. The send is settled if the broker
// took it, or refused it in a way that waiting would not cure.
func (s spooling) tryBroker(ctx context.Context, route *send.Route, m Staged) (settled bool, err error) {
	patience := spoolAfter
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ticket, err := s.bus.enqueueFitted(brief, m.To, &m.Envelope, send.Ordinary, nil)
	if ticket != nil {
		s.queued()
		err = ticket.Wait(brief)
	}
	late := err != nil && brief.Err() != nil
	if late && patience == spoolAfter && ctx.Err() == nil {
		route.NoteSilence()
	}
	return !late && !errors.Is(err, ErrPaused), err
}
