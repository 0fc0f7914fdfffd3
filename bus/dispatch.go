package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/claimbus/claimbus/bus/internal/budget"
	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/pause"
)

// dispatch fits a message and starts sending it. With no error and no ticket,
// the message is in a stage.
func (b *Bus) dispatch(ctx context.Context, m *Outgoing) (ticket *send.Ticket, err error) {
	if !b.sends.enter() {
		return nil, ErrClosed
	}
	defer func() { // also if a user's marshaler panics
		if ticket == nil {
			b.sendEnded(err)
		}
	}()
	if stage := b.stageOf(ctx); stage != nil {
		m.stage = stage
		m.Staged = true
	} else if !b.sentDirectly.Load() {
		b.sentDirectly.Store(true)
	}
	route, err := b.admitSend(ctx, m)
	if err != nil {
		return nil, err
	}
	// Before the upload, so that a small message cannot overtake a large one. An
	// outbox keeps the order of its commits instead.
	if !m.Staged {
		m.place = route.TakePlace(m.group)
	}
	defer func() {
		if ticket == nil {
			m.place.Leave()
		}
	}()
	if err := b.awaitRate(ctx, m); err != nil {
		return nil, err
	}
	fitted, release, err := b.fit(ctx, route, m)
	defer release()
	if err != nil {
		return nil, err
	}
	if m.stage != nil {
		return nil, b.putInStage(ctx, m.stage, route, fitted)
	}
	fitted.Place = m.place
	fitted.Done = b.sendEnded
	if p := m.pending; p != nil {
		p.id = m.ID
		fitted.Detached = true
		fitted.Done = func(err error) {
			p.finish(err) // first, so that Close sees a failure
			b.sendEnded(err)
		}
	}
	return route.Enqueue(ctx, fitted), nil
}

// dispatchAndWait is the innermost SendFunc.
func (b *Bus) dispatchAndWait(ctx context.Context, m *Outgoing) error {
	if b.config.Spool != nil && m.stage == nil {
		m.stage = spooling{b, m}
	}
	ticket, err := b.dispatch(ctx, m)
	if ticket == nil {
		return err
	}
	if m.accepted != nil {
		m.accepted()
	}
	return m.awaitAccepted(ctx, ticket)
}

func (b *Bus) sendEnded(err error) {
	if err == nil {
		b.stats.sent.Add(1)
	} else {
		b.stats.failed.Add(1)
	}
	b.sends.leave()
}

// smallSend is the most memory that a send takes without waiting behind large
// ones. It is about what its caller's goroutine has anyway.
const smallSend = 64 << 10

func reserveForSend(memory *budget.Reservation) databus.Reserve {
	return func(ctx context.Context, total int64) error {
		if total <= smallSend {
			return nil
		}
		if err := memory.Grow(ctx, total); err != nil {
			return fmt.Errorf("%w: MaxBytesInFlight is used up by sends that are being stored: %w", ErrUnavailable, err)
		}
		return nil
	}
}

// fit turns a message into an envelope that its route takes. Its blobs are held
// until release is called.
func (b *Bus) fit(ctx context.Context, route *send.Route, m *Outgoing) (fitted send.Message, release func(), err error) {
	release = func() {}
	state := wire.State{Sent: time.Now()}
	if m.To.Topic {
		state.Topic = route.Name
	}
	if m.Delay > 0 {
		state.Due = state.Sent.Add(m.Delay)
	}
	if m.TTL > 0 {
		state.Expires = state.Sent.Add(max(m.Delay, 0)).Add(m.TTL)
	}
	fitted = send.Message{Due: state.Due, Envelope: databus.Envelope{ID: m.ID, Type: m.Type, Headers: state.Apply(m.Headers)}}
	maps.Copy(fitted.Envelope.Headers, m.ownHeaders)
	if m.group != "" {
		fitted.Envelope.Headers[transport.GroupHeader] = m.group
	}
	if m.correlationID != "" {
		fitted.Envelope.Headers[transport.CorrelationHeader] = m.correlationID
	}

	body, target := m.Body, route.Target(state.Due)
	target.Serializer = m.serializer
	target.Retention = m.retention
	target.MayRename = m.ID == m.madeUpID
	target.InTransaction = m.Staged
	if cause := causeOf(ctx); cause != nil && m.ID == "" {
		target.DeriveID = cause.deriver(route.Destination, m.Type, m.variant)
	}
	target.BeforeUpload = func(ctx context.Context, folder databus.Folder) error {
		fitted.Folder = folder
		release = b.ledger.Keep(folder)
		if _, err := b.ledger.Prepare(ctx); err != nil { // while the store has room
			return err
		}
		return route.Protect(ctx, folder, state.Due)
	}
	memory := b.fitting.Reservation()
	defer memory.Release()
	target.Reserve = reserveForSend(&memory)
	if m.batch {
		body, err = b.batchBody(ctx, m, &target)
		if err != nil {
			return fitted, release, err
		}
	}
	if route.Foreign || m.plain {
		err = b.databus.Plain(ctx, &fitted.Envelope, body, target)
	} else {
		m.Report, err = b.databus.Fit(ctx, &fitted.Envelope, body, target)
	}
	if err == nil && !fitted.Folder.IsZero() {
		err = route.NameStore(ctx, &fitted.Envelope)
	}
	if errors.Is(err, context.DeadlineExceeded) && !fitted.Folder.IsZero() {
		err = Unavailable(err) // the store did not finish in time
	}
	m.ID = fitted.Envelope.ID
	if m.report != nil {
		*m.report = m.Report
	}
	b.stats.count(m.Report)
	return fitted, release, err
}

// admitSend refuses what cannot be sent, before any work is spent on it.
func (b *Bus) admitSend(ctx context.Context, m *Outgoing) (*send.Route, error) {
	if err := errors.Join(ctx.Err(), m.check()); err != nil {
		return nil, err
	}
	route, err := b.sender.Route(m.To)
	if err != nil {
		return nil, err
	}
	if err := m.checkFor(route); err != nil {
		return nil, err
	}
	if m.stage != nil {
		return route, m.stage.Check()
	}
	return route, nil
}

func (b *Bus) awaitRate(ctx context.Context, m *Outgoing) error {
	if m.stage != nil { // its relay minds the pause and the rate
		return nil
	}
	return b.awaitTurn(ctx)
}

func (b *Bus) awaitTurn(ctx context.Context) error {
	if b.paused.Load() {
		return ErrPaused
	}
	if err := pause.ForTurn(ctx, b.sendLimit); err != nil {
		return fmt.Errorf("waiting for SendRate: %w", err)
	}
	return nil
}
