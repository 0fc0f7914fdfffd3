package bus

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// failure is why an attempt did not succeed.
type failure struct {
	kind  policy.Kind
	err   error
	text  string
	time  time.Time
	stack string
}

func newFailure(kind policy.Kind, err error) *failure {
	// Through fmt, which survives a nil pointer in an error.
	return &failure{kind: kind, err: err, text: policy.Shorten(fmt.Sprint(err)), time: time.Now()}
}

// attempt restores the message and runs its handler.
func (d *delivery) attempt(ctx context.Context) (f *failure) {
	ep := d.ep
	defer func() {
		if value := recover(); value != nil {
			f = newFailure(policy.Failed, fmt.Errorf("panic: %v", value))
			f.stack = string(debug.Stack())
		}
	}()

	in := &Incoming{
		ID: d.envelope.ID, Type: d.envelope.Type, Queue: ep.queue, Topic: d.state.Topic, Sent: d.state.Sent,
		Attempt: policy.Attempt(d.state, d.counter), Headers: wire.UserHeaders(d.envelope.Headers), Size: d.summary.Size,
		Group: d.envelope.Headers[transport.GroupHeader], CorrelationID: d.envelope.Headers[transport.CorrelationHeader],
		ReplyTo: d.envelope.Headers[transport.ReplyToHeader], Anonymous: d.state.Anonymous,
	}
	restored, err := d.restore(ctx, in)
	if restored != nil {
		defer restored.Close()
	}
	if errors.Is(err, errNoHandler) && in.Topic != "" && ep.reads(databus.Topic(in.Topic)) {
		ep.stats.skipped.Add(1)
		return nil
	} else if err != nil {
		return newFailure(classifyRead(err, policy.Undecodable), err)
	}

	handling := ctx
	if ep.config.HandlerTimeout > 0 {
		var cancel context.CancelFunc
		handling, cancel = context.WithTimeout(ctx, ep.config.HandlerTimeout)
		defer cancel()
	}
	if err = ep.handle(handling, in); err == nil {
		ep.stats.handled.Add(1)
		return nil
	}
	return classifyHandlerError(ctx, err, restored)
}

var errNotOurs = errors.New("which this endpoint does not read")

// restore fetches the message, and decodes it into in's items.
func (d *delivery) restore(ctx context.Context, in *Incoming) (m *databus.Message, err error) {
	ep, batch := d.ep, in.Type == wire.BatchType
	if d.lease.Malformed != nil {
		return nil, mark(d.lease.Malformed, databus.ErrCorrupt)
	}
	var h *handler
	if !batch {
		if h, err = ep.handlerFor(in.Type); err != nil {
			return nil, err
		}
	}
	if folder := d.summary.Folder; !folder.IsZero() && !ep.reads(folder.Destination) {
		return nil, fmt.Errorf("its blobs belong to %s, %w", folder.Destination, errNotOurs)
	}
	e, err := d.resolved(ctx)
	if err != nil {
		return nil, err
	}
	if m, err = ep.bus.databus.Fetch(ctx, e); err != nil {
		return nil, err
	}
	if batch {
		in.items, err = ep.decodeBatch(ctx, in.ID, m)
		return m, err
	}
	run, err := h.decode(ctx, m)
	in.items = []item{{id: in.ID, kind: in.Type, run: run}}
	return m, err
}

// classifyRead sorts an error from reading a message or one of its blobs.
func classifyRead(err error, otherwise policy.Kind) policy.Kind {
	switch {
	case errors.Is(err, ErrUnavailable) || errors.Is(err, ErrDenied):
		return policy.Unavailable
	case errors.Is(err, codec.ErrUnknownKey) || errors.Is(err, databus.ErrNewerFormat):
		return policy.Unreadable
	case errors.Is(err, blobstore.ErrNotFound):
		return policy.Missing
	case errors.Is(err, databus.ErrCorrupt):
		return policy.Corrupt
	case errors.Is(err, errNoHandler) || errors.Is(err, errNotOurs): // a newer instance may know better
		return policy.Failed
	}
	return otherwise
}

func classifyHandlerError(ctx context.Context, err error, m *databus.Message) *failure {
	// A handler that could not read its Blob is not to blame, whatever it says.
	if readErr := m.StreamError(ctx); readErr != nil {
		if kind := classifyRead(readErr, policy.Failed); kind != policy.Failed {
			if !strings.Contains(err.Error(), readErr.Error()) {
				err = fmt.Errorf("%w (%w)", err, readErr)
			}
			return newFailure(kind, err)
		}
	}
	if errors.Is(err, errPermanent) {
		return newFailure(policy.Permanent, err)
	}
	if isOutage(err) { // from Unavailable, or from a send that the handler made
		return newFailure(policy.Unavailable, err)
	}
	return newFailure(policy.Failed, err)
}

func isOutage(err error) bool {
	outages := []error{ErrUnavailable, ErrDenied, ErrPaused, ErrOutcomeUnknown, ErrClosed}
	return slices.ContainsFunc(outages, func(outage error) bool { return errors.Is(err, outage) })
}
