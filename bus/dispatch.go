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

// departure is a fitted message that has not left yet. It counts as a send under
// way, and holds its blobs and its place in its group, until depart is called.
type departure struct {
	*Outgoing
	bus     *Bus
	route   *send.Route
	fitted  send.Message
	release func()      // of the hold on its blobs
	later   *laterBlobs // nil unless its caller may go on before the store answers
}

// prepare fits a message. From then on, its body is not read.
func (b *Bus) prepare(ctx context.Context, m *Outgoing) (d *departure, err error) {
	if !b.sends.enter() {
		return nil, ErrClosed
	}
	d = &departure{Outgoing: m, bus: b, release: func() {}}
	prepared := false
	defer func() { // also if a user's marshaler panics
		if !prepared {
			d.letGo()
			m.inGroup.end(err)
			m.place.Leave()
			b.sendEnded(err)
		}
	}()
	if stage := b.stageOf(ctx); stage != nil {
		m.stage = stage
		m.Staged = true
	} else if !b.sentDirectly.Load() {
		b.sentDirectly.Store(true)
	}
	d.route, err = b.admitSend(ctx, m)
	if err != nil {
		return d, err
	}
	// An outbox keeps the order of its commits, and must have the message before its
	// caller commits.
	if !m.Staged {
		m.place = d.route.TakePlace(m.group) // before the upload, so that a small message cannot overtake
		if m.pending != nil || m.accepted != nil {
			d.later = &laterBlobs{bus: b, memory: b.later.memory.Loan()}
		}
	}
	if err := b.awaitRate(ctx, m); err != nil {
		return d, err
	}
	err = d.fit(ctx)
	prepared = err == nil
	return d, err
}

// detach reports whether the caller can be spared a wait for the store: for this
// message's blobs, or for those of an earlier one of its group.
func (d *departure) detach() bool {
	if d.later == nil || len(d.later.blobs) == 0 && d.place.HasTurn() {
		return false
	}
	return d.later.reserve(d.fitted.Envelope.Len())
}

// depart stores what is left to store, and starts sending. With no error and no
// ticket, the message is in a stage. A [Pending] gets the result in any case.
func (d *departure) depart(ctx context.Context) (ticket *send.Ticket, err error) {
	b := d.bus
	d.fitted.Place = d.place
	d.fitted.Done = b.sendEnded
	if p := d.pending; p != nil {
		d.fitted.Detached = true
		d.fitted.Done = func(err error) {
			p.finish(err) // first, so that Close sees a failure
			b.sendEnded(err)
		}
	}
	defer func() {
		d.letGo()
		if ticket == nil {
			d.inGroup.end(err)
			d.place.Leave()
			d.fitted.Done(err)
		}
	}()
	if err := d.later.store(ctx); err != nil {
		return nil, err
	}
	if err := d.checkAhead(ctx); err != nil {
		return nil, err
	}
	b.stats.count(d.Report)
	if d.stage != nil {
		return nil, b.putInStage(ctx, d.stage, d.route, d.fitted)
	}
	return d.route.Enqueue(ctx, d.fitted), nil
}

// letGo ends the hold on the blobs and the loan of memory. A ticket has its own.
func (d *departure) letGo() {
	d.release()
	if d.later != nil {
		d.later.memory.Release()
	}
}

// dispatchAndWait is the innermost SendFunc.
func (b *Bus) dispatchAndWait(ctx context.Context, m *Outgoing) error {
	if b.config.Spool != nil && m.stage == nil {
		m.stage = spooling{b, m}
	}
	d, err := b.prepare(ctx, m)
	if err != nil {
		return err
	}
	if d.detach() {
		m.accepted()
	}
	ticket, err := d.depart(ctx)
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

// fit turns the message into an envelope that its route takes.
func (d *departure) fit(ctx context.Context) (err error) {
	b, m, route, fitted := d.bus, d.Outgoing, d.route, &d.fitted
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
	*fitted = send.Message{Due: state.Due, Envelope: databus.Envelope{ID: m.ID, Type: m.Type, Headers: state.Apply(m.Headers)}}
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
	target.EraseWith = m.requestID
	target.MayRename = m.ID == m.madeUpID
	target.InTransaction = m.Staged
	if cause := causeOf(ctx); cause != nil && m.ID == "" {
		target.DeriveID = cause.deriver(route.Destination, m.Type, m.variant)
	}
	target.BeforeUpload = func(ctx context.Context, folder databus.Folder) error {
		fitted.Folder = folder
		d.release = b.ledger.Keep(folder)
		if _, err := b.ledger.Prepare(ctx); err != nil { // while the store has room
			return err
		}
		return route.Protect(ctx, folder, state.Due)
	}
	if d.later != nil {
		target.Put = d.later.put
	}
	memory := b.fitting.Reservation()
	defer memory.Release()
	target.Reserve = reserveForSend(&memory)
	if m.batch {
		body, err = b.batchBody(ctx, m, &target)
		if err != nil {
			return err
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
	return err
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
