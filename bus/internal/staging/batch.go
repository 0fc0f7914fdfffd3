package staging

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/outage"
	"github.com/claimbus/claimbus/bus/internal/queuetable"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// A row that was refused waits as long again as it has so far, within these limits.
const (
	shortestDelay = time.Second
	longestDelay  = 5 * time.Minute
)

// batch is leased rows on their way to the broker.
type batch struct {
	*Table
	reader *queuetable.Reader
	leased []*transport.Delivery
	probe  bool
}

// run forwards and settles the rows. It returns an error if the destination
// took none of them, or the table could not be written.
func (b *batch) run(ctx context.Context) error {
	sending, stopSending := outlast(ctx)
	defer stopSending()
	errs := b.forwardLeased(sending)

	settling, stopSettling := outlast(sending)
	defer stopSettling()
	settling, cancel := context.WithTimeout(settling, b.config.Lease)
	defer cancel()
	return b.settle(settling, errs)
}

// forwardLeased keeps the rows' leases while it forwards them.
func (b *batch) forwardLeased(ctx context.Context) []error {
	var renewing sync.WaitGroup
	defer renewing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	renewing.Go(func() {
		// A lease that is lost costs a duplicate, and no more. But a group is then
		// another relay's, and its repeats would come after later messages.
		for pause.For(ctx, b.config.Lease/3) == nil {
			errs := make([]error, len(b.leased))
			b.reader.Settle(ctx, transport.Extend, b.leased, errs)
			for i, d := range b.leased {
				if errors.Is(errs[i], transport.ErrLeaseLost) && queuetable.RunOf(d) != 0 {
					cancel()
				}
			}
		}
	})
	return b.forward(ctx)
}

// forward gives up once no row has moved for the length of two leases.
func (b *batch) forward(ctx context.Context) []error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	patience := 2 * b.config.Lease
	stalled := time.AfterFunc(patience, cancel)
	defer stalled.Stop()

	start := func(d *transport.Delivery) (wait func() error) {
		defer stalled.Reset(patience)
		to, err := addressOf(&d.Envelope)
		if err := cmp.Or(ctx.Err(), d.Malformed, err); err != nil {
			return func() error { return err }
		}
		delete(d.Headers, toHeader)
		pending := b.bus.Forward(ctx, to, &d.Envelope)
		return func() error {
			defer stalled.Reset(patience)
			_, err := pending.Wait(ctx)
			return err
		}
	}

	errs, waits := make([]error, len(b.leased)), make([]func() error, len(b.leased))
	groups := map[int64][]int{}
	for i, d := range b.leased {
		if run := queuetable.RunOf(d); run != 0 {
			groups[run] = append(groups[run], i)
		} else {
			waits[i] = start(d)
		}
	}
	// The bus keeps no order among what it forwards, so a group's rows go one by one.
	var sending sync.WaitGroup
	for _, rows := range groups {
		sending.Go(func() {
			for _, i := range rows {
				errs[i] = errBehind
			}
			for _, i := range rows {
				errs[i] = start(b.leased[i])()
				if errs[i] != nil {
					return
				}
			}
		})
	}
	for i, wait := range waits {
		if wait != nil {
			errs[i] = wait()
		}
	}
	sending.Wait()
	return errs
}

var errBehind = errors.New("an earlier message of its group was not sent")

// ofDestination reports whether err speaks of the destination, and not of one row.
func ofDestination(err error) bool {
	return outage.Is(err) || outage.Transient(err) || errors.Is(err, bus.ErrNoRoute)
}

func (b *batch) settle(ctx context.Context, errs []error) error {
	var sent, waiting, refused, behind []*transport.Delivery
	var obstacle, refusal error
	for i, d := range b.leased {
		switch err := errs[i]; {
		case err == nil:
			sent = append(sent, d)
		case errors.Is(err, errBehind):
			behind = append(behind, d)
		case ofDestination(err):
			waiting = append(waiting, d)
			obstacle = cmp.Or(obstacle, err)
		default:
			refused = append(refused, d)
			refusal = cmp.Or(refusal, err)
		}
	}
	err := b.remove(ctx, sent)
	err = errors.Join(err, b.postpone(ctx, behind, 0)) // they wait as long as the row ahead
	if len(refused) > 0 {
		b.bus.Logger().Error("claimbus: messages cannot be sent, and stay in the outbox",
			"messages", len(refused), "id", refused[0].ID, "error", refusal)
		age := time.Since(wire.Read(refused[len(refused)-1].Headers).Sent)
		err = errors.Join(err, b.postpone(ctx, refused, min(max(age, shortestDelay), longestDelay)))
	}
	// In an outage, rows keep their place: the turn hands them back as it ends. But
	// one that fails alone, or where others pass, may itself be the cause.
	deliberate := errors.Is(obstacle, bus.ErrPaused) || errors.Is(obstacle, bus.ErrClosed)
	if len(waiting) > 0 && (len(sent) > 0 || b.probe && !deliberate) {
		err = errors.Join(err, b.postpone(ctx, waiting, shortestDelay))
	}
	if len(sent) == 0 {
		return errors.Join(obstacle, err)
	}
	return err
}

func (b *batch) postpone(ctx context.Context, rows []*transport.Delivery, delay time.Duration) error {
	errs := make([]error, len(rows))
	b.reader.Postpone(ctx, rows, delay, errs)
	return firstFailure(errs)
}

// firstFailure passes over rows that are another relay's by now.
func firstFailure(errs []error) error {
	return cmp.Or(slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, transport.ErrLeaseLost) })...)
}

// remove deletes rows that the broker has. It keeps trying, because each row
// that stays is sent again.
func (b *batch) remove(ctx context.Context, sent []*transport.Delivery) error {
	for pauses := pause.Backoff(firstPause, longestPause); len(sent) > 0; {
		errs := make([]error, len(sent))
		b.reader.Settle(ctx, transport.Ack, sent, errs)
		err := firstFailure(errs)
		if err == nil {
			break
		}
		if pause.For(ctx, pauses.NextBackOff()) != nil {
			return fmt.Errorf("removing rows that were sent: %w", err)
		}
	}
	return nil
}
