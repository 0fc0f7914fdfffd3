package delivery

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/claimbus/claimbus/bus/internal/budget"
	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// attemptUnderLease is attempt, less the failures that the end of the lease explains.
func (d *delivery) attemptUnderLease(memory *budget.Reservation) (f *failure, interrupted error) {
	ctx := d.lease.Context()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	began := time.Now()
	f = d.attempt(ctx, memory)
	if ctx.Err() == nil {
		return f, nil
	}
	ran := time.Since(began)
	if errors.Is(context.Cause(ctx), transport.ErrLeaseLost) && ran >= policy.LongRun {
		d.countLostLease(ran)
	}
	if f != nil {
		return nil, f.err
	}
	return nil, nil
}

// attempt restores the message and runs its handler.
func (d *delivery) attempt(ctx context.Context, memory *budget.Reservation) (f *failure) {
	defer func() {
		if value := recover(); value != nil {
			f = newFailure(policy.Failed, fmt.Errorf("panic: %v", value))
			f.stack = string(debug.Stack())
		}
	}()

	message, handler, err := d.restore(ctx, memory)
	if message != nil {
		defer message.Close()
	}
	if errors.Is(err, ErrNoHandler) && d.state.Topic != "" {
		return newFailure(policy.Unhandled, err)
	}
	if err != nil {
		return newFailure(classifyRead(err, policy.Undecodable), err)
	}
	if err := d.callHandler(message.Handling(ctx), handler); err != nil {
		f = classifyHandlerError(ctx, err, message)
		f.handlerErr = err
		return f
	}
	d.Counts.Handled.Add(1)
	return nil
}

func (d *delivery) callHandler(ctx context.Context, handler func(context.Context) error) error {
	if d.HandlerTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.HandlerTimeout)
		defer cancel()
	}
	began := d.progress.handlerStarted()
	defer d.progress.handlerEnded(began)
	return handler(ctx)
}

var errNotOurs = errors.New("which this endpoint does not read")

// restore fetches and decodes the message, and returns the call of its handler.
func (d *delivery) restore(ctx context.Context, memory *budget.Reservation) (*databus.Message, func(context.Context) error, error) {
	if d.lease.Malformed != nil {
		return nil, nil, malformed{d.lease.Malformed}
	}
	if folder := d.summary.Folder; !folder.IsZero() && !d.Handlers.Reads(folder.Destination) {
		return nil, nil, fmt.Errorf("its blobs belong to %s, %w", folder.Destination, errNotOurs)
	}
	reserve := databus.Reserve(memory.Grow)
	if !d.summary.Folder.IsZero() || d.mayBeForeignClaim() {
		limit := startRestoreLimit(ctx, memory, d.summary.Size)
		defer limit.stop()
		ctx = limit.ctx
		reserve = limit.reserve
	}
	message, handler, err := d.fetchAndDecode(ctx, reserve)
	if err != nil && errors.Is(context.Cause(ctx), errTooSlow) {
		err = errTooSlow
	}
	return message, handler, err
}

func (d *delivery) fetchAndDecode(ctx context.Context, reserve databus.Reserve) (*databus.Message, func(context.Context) error, error) {
	e, err := d.unpacked(ctx, reserve)
	if err != nil {
		return nil, nil, err
	}
	if !d.mayBeWrapped() { // or its type may not show yet
		if err := d.Handlers.Find(d.state.Topic, e.Type); err != nil {
			return nil, nil, err
		}
	}
	state := d.state
	if d.mayBeForeign() {
		state.Sent, err = d.translate(transport.WithReserve(ctx, reserve), e)
		if err != nil {
			return nil, nil, err
		}
	}
	message, err := d.ahead.take(ctx, d.early, reserve)
	if errors.Is(err, errCalledOff) {
		message, err = d.DataBus.FetchWithin(ctx, e, reserve)
	}
	if err != nil {
		return nil, nil, err
	}
	info := Info{
		ID: e.ID, Type: e.Type, Attempt: policy.Attempt(d.state, d.history.Counter),
		Size: d.summary.Size, State: state, Headers: e.Headers, Lease: d.lease,
	}
	info.State.Anonymous = d.state.Anonymous && e.ID == d.envelope.ID
	handler, err := d.Handlers.Decode(ctx, info, message)
	return message, handler, err
}
