package delivery

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/claimbus/claimbus/bus/internal/consume"
	"github.com/claimbus/claimbus/bus/internal/pack"
	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	// progressTimeout bounds a call for a pack's progress. Without that record,
	// members are repeated and none is lost, so they do not wait out an outage.
	progressTimeout = 2 * time.Second
	// sendAloneTimeout is how long members wait for a broker that takes no sends.
	sendAloneTimeout = 10 * time.Second
	// silenceLasts is how long other members are then spared that wait.
	silenceLasts = time.Minute
)

// packDelivery implements [consume.Pack]. Its members become deliveries of their
// own. A pack that cannot be opened fails as one message.
type packDelivery struct {
	*delivery
	count  int
	record ledger.Identity // of the counter that says which members are done
	saved  bool            // the store may have that counter
}

func (p *Processor) admitPack(lease *consume.Lease) consume.Pack {
	count := pack.Count(&lease.Envelope) // before its body is put away
	p.progress.aside.Add(1)              // it waits for no handler
	return &packDelivery{delivery: p.admit(lease), count: count}
}

func (p *packDelivery) Count() int { return p.count }

func (p *packDelivery) Done() {
	p.progress.aside.Add(-1)
	p.delivery.Done()
}

func (p *packDelivery) Open() (members []transport.Envelope, done []bool) {
	if !p.reloadBody() {
		return nil, nil
	}
	members, err := pack.Open(&p.envelope)
	if errors.Is(err, databus.ErrNewerFormat) && time.Until(p.state.Due) > time.Second {
		p.settleLater(p.postpone) // the broker's delays are shorter than its wait
		return nil, nil
	}
	if err != nil {
		p.conclude(newFailure(classifyRead(err, policy.Corrupt), err))
		return nil, nil
	}
	for i := range members {
		p.passOn(&members[i])
	}
	// Apart from the pack's own counter, which a release that cannot open it
	// overwrites, and the same after a replay.
	p.record = ledger.Identify(p.Route.Destination, &p.envelope, 0)
	p.record.Digest = databus.Digest([]byte("pack " + p.record.Digest))
	done = make([]bool, len(members))
	if p.lease.Redelivered || p.Urgent() {
		p.readProgress(done)
	}
	return members, done
}

// passOn gives a member what it would have got by travelling alone.
func (p *packDelivery) passOn(member *transport.Envelope) {
	if p.state.Generation > 0 {
		state := wire.Read(member.Headers).Replayed()
		state.Generation = p.state.Generation
		member.Headers = state.Apply(member.Headers)
	}
	group := p.envelope.Headers[transport.GroupHeader] // which a FIFO queue may have added
	if group != "" && member.Headers[transport.GroupHeader] != group {
		member.Headers = maps.Collect(maps.All(member.Headers))
		member.Headers[transport.GroupHeader] = group
	}
}

func (p *packDelivery) readProgress(done []bool) {
	ctx, cancel := context.WithTimeout(p.lease.Context(), progressTimeout)
	defer cancel()
	counter, found, err := p.Ledger.Counter(ctx, p.record)
	if err != nil && p.lease.Context().Err() == nil {
		p.warnOfRepeats(err)
	}
	p.saved = found
	for _, index := range counter.Done {
		if 0 <= index && index < len(done) {
			done[index] = true
		}
	}
}

func (p *packDelivery) Save(ctx context.Context, done []bool) error {
	ctx, cancel := context.WithTimeout(ctx, progressTimeout)
	defer cancel()
	var counter ledger.Counter
	for index, isDone := range done {
		if isDone {
			counter.Done = append(counter.Done, index)
		}
	}
	p.saved = true
	err := p.Ledger.SetCounter(ctx, p.record, counter)
	if err != nil {
		p.warnOfRepeats(err)
	}
	return err
}

func (p *packDelivery) warnOfRepeats(err error) {
	if p.warned.first("pack progress") {
		p.Logger.Warn("claimbus: the store cannot say which messages of a pack are done, so some may be handled again", "error", err)
	}
}

// Forget tries once. The janitor removes a counter that is left behind.
func (p *packDelivery) Forget() {
	if !p.saved {
		return
	}
	ctx, cancel := context.WithTimeout(p.Life, progressTimeout)
	defer cancel()
	_ = p.Ledger.DeleteCounter(ctx, p.record)
}

func (p *packDelivery) SendAlone(members []transport.Envelope) (sent []bool) {
	sent = make([]bool, len(members))
	if p.Route.Trouble() != nil || p.Route.SilentWithin(silenceLasts) {
		return sent
	}
	ctx, cancel := context.WithTimeout(p.lease.Context(), sendAloneTimeout)
	defer cancel()
	tickets := make([]*send.Ticket, len(members))
	for i, member := range members {
		member.Headers = maps.Clone(member.Headers) // for the route to own
		summary, _ := member.Summary()
		tickets[i] = p.Route.Enqueue(ctx, send.Message{Envelope: member, Folder: summary.Folder, Class: send.Recovery})
	}
	for i, ticket := range tickets {
		sent[i] = ticket.Wait(ctx) == nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		p.Route.NoteSilence()
	}
	return sent
}
