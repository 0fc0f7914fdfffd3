package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/replies"
	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// Request sends a command, and returns what its handler passes to
// [Message.Reply]. Either may be of any size. A Blob in the reply can be opened
// for six hours.
//
// It waits until ctx ends, and a deadline becomes the request's TTL. A delay that
// outlasts the deadline is refused.
//
// It fails at once, with a [NoReplyError], when it is known that no reply will come.
// If the request may have been handled all the same, the error matches [ErrOutcomeUnknown].
//
// In a handler, pass the handler's context, so that the request cannot deadlock.
// It is refused inside an outbox's or inbox's transaction; see [Bus.Via].
func Request[Reply any](ctx context.Context, b *Bus, queue string, request any, options ...SendOption) (Reply, error) {
	var reply Reply
	m := b.newOutgoing(ctx, transport.Address{Name: queue}, request, options)
	if err := b.request(ctx, m, &reply); err != nil {
		return *new(Reply), fmt.Errorf("request to %.300q: %w", queue, err)
	}
	return reply, nil
}

// NoReplyError says why a request will get no reply.
type NoReplyError struct {
	// Reason is that of the dead letter which the request has become, such as
	// "permanent" or "attempts-exhausted", or else one of these:
	//
	//   - "expired": its TTL ends before its next attempt.
	//   - "unanswered": its handler succeeded, and did not reply.
	//   - "repeated": a message with its ID was handled before, as an inbox knows.
	Reason string
	// Text is the handler's error, if there is one and this bus can decrypt it.
	Text string
}

func (e *NoReplyError) Error() string {
	var what string
	switch e.Reason {
	case wire.Expired:
		what = "the request expires before it can be handled"
	case wire.Unanswered:
		what = "the handler succeeded without calling Reply or ReplyLater"
	case wire.Repeated:
		what = "the request was taken for a repeat, and not answered again; if it is safe to handle twice, give it a new ID with WithID"
	default:
		what = fmt.Sprintf("the request is a dead letter (%.40s)", e.Reason)
	}
	if e.Text == "" {
		return what
	}
	return what + ": " + e.Text
}

var (
	errNoReplyQueue = errors.New("a request needs a temporary reply queue, which NoDeclare forbids: " +
		"set Config.DeclareReplyQueue, and let the credentials create queues named " + transport.ReplyQueuePrefix + "*")
	errInTransaction = errors.New("a request cannot be made inside an outbox's or inbox's transaction, which its reply would have to wait for: " +
		"make it before the transaction or, if its handler needs nothing that the transaction holds, with b.Via(ctx, nil)")
	errOwnQueue = errors.New("the request could deadlock, because a handler that waits for it holds up an ordered group of the same queue, " +
		"and its group may be waiting for that one: leave out WithGroup, or use Send")
	errDueLate = errors.New("the request would be due only after its deadline: shorten WithDelay, or wait longer")
	errTooDeep = fmt.Errorf("%d handlers already wait for this request, one for the next, which is the limit", wire.MaxDepth)
)

func (b *Bus) request(ctx context.Context, m *Outgoing, reply any) error {
	if err := ctx.Err(); err != nil {
		return fmt.Errorf("its context had already ended, so nothing was sent: %w", err)
	}
	route, err := b.sender.Route(m.To)
	if err != nil {
		return err
	}
	m.ownHeaders, err = b.admitRequest(ctx, route, m)
	if err != nil {
		return Permanent(err)
	}
	if held := wire.Held(m.ownHeaders); len(held) > 0 && m.group != "" {
		end, err := b.groupWaits.Begin(ctx, held, wire.GroupName(route.Destination, m.group))
		if err != nil {
			return Permanent(err) // a retry would hold up the group all the same
		}
		defer end()
	}
	call, err := b.replies.Begin(ctx)
	if err != nil {
		return err
	}
	defer call.Close()
	m.expectReply(ctx, route, call)

	if handling := handlingOf(ctx); handling != nil {
		defer handling.awaitReply(route)()
	}
	if err := b.send(ctx, m); err != nil {
		return err
	}
	select {
	case <-call.Over.Done():
	case <-ctx.Done():
	}
	d, err := call.Result()
	switch {
	case d != nil:
		return b.readReply(ctx, d, reply)
	case err == nil:
		return fmt.Errorf("%w: %w", errUnanswered, ctx.Err())
	case errors.Is(err, ErrClosed):
		return fmt.Errorf("%w: %w", errUnanswered, err)
	}
	return err
}

var errUnanswered = mark(errors.New("it was sent, and no reply has come"), ErrOutcomeUnknown)

// admitRequest refuses what could never be answered. It returns the headers that
// say which handlers wait for the request.
func (b *Bus) admitRequest(ctx context.Context, route *send.Route, m *Outgoing) (map[string]string, error) {
	headers, handling := map[string]string{}, handlingOf(ctx)
	deadline, hasDeadline := ctx.Deadline()
	switch {
	case b.config.NoDeclare && !b.config.DeclareReplyQueue:
		return nil, errNoReplyQueue
	case b.stageOf(ctx) != nil || replies.IsInTransaction(ctx):
		return nil, errInTransaction
	case hasDeadline && m.Delay > 0 && m.Delay >= time.Until(deadline):
		return nil, errDueLate
	case handling == nil:
		return headers, nil
	}
	depth, held := handling.lease.Depth()+1, handling.heldGroups()
	switch {
	case depth > wire.MaxDepth:
		return nil, errTooDeep
	case m.group != "" && wire.HoldsGroupOf(held, route.Destination):
		return nil, errOwnQueue
	}
	headers[wire.DepthHeader] = strconv.Itoa(depth)
	if len(held) > 0 {
		headers[wire.HeldHeader] = strings.Join(held, " ")
	}
	return headers, nil
}

// expectReply makes the message the request of a call.
func (m *Outgoing) expectReply(ctx context.Context, route *send.Route, call *replies.Call) {
	m.ownHeaders[wire.RequestHeader] = call.Token
	m.ownHeaders[transport.ReplyToHeader] = call.Queue
	m.answered = call
	m.correlationID = cmp.Or(m.correlationID, call.Token)
	if route.ReadByOthers { // who copy only the correlation ID, and know no TTL
		m.correlationID = call.Token
		return
	}
	if deadline, ok := ctx.Deadline(); ok {
		left := max(time.Until(deadline)-max(m.Delay, 0), time.Millisecond)
		m.TTL = min(cmp.Or(m.TTL, left), left)
	}
}

// awaitAccepted waits for the broker. A reply proves that it has the request, and
// may come first: RabbitMQ's sends to a new queue wait until that is saved.
func (m *Outgoing) awaitAccepted(ctx context.Context, ticket *send.Ticket) error {
	if m.answered == nil {
		return ticket.Wait(ctx)
	}
	err := ticket.Wait(m.answered.Over) // which also ends with ctx
	if d, _ := m.answered.Result(); d != nil {
		return nil
	}
	return err
}

// readReply decodes a reply, or turns a notice into an error.
func (b *Bus) readReply(ctx context.Context, d *transport.Delivery, reply any) error {
	if reason := d.Headers[wire.NoReplyHeader]; reason != "" {
		var body notice
		_ = b.databus.Restore(ctx, &d.Envelope, &body) // the reason stands without it
		return &NoReplyError{Reason: reason, Text: body.Error}
	}
	err := d.Malformed
	if err == nil {
		err = b.restoreReply(ctx, &d.Envelope, reply)
	}
	if err != nil {
		return fmt.Errorf("reading the reply: %w", mark(err, ErrOutcomeUnknown))
	}
	return nil
}

// restoreReply waits out an outage of the store, since the reply comes only once.
func (b *Bus) restoreReply(ctx context.Context, e *transport.Envelope, reply any) error {
	for pauses := pause.Backoff(100*time.Millisecond, 5*time.Second); ; {
		err := b.databus.Restore(ctx, e, reply)
		if errors.Is(err, blobstore.ErrNotFound) { // the likely cause says more
			err = cmp.Or(b.ledger.CheckStore(ctx, e.Headers[wire.StoreHeader]), err)
		}
		if !errors.Is(err, ErrUnavailable) || pause.For(ctx, pauses.NextBackOff()) != nil {
			return err
		}
	}
}
