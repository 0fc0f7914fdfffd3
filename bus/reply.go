package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

const (
	// replyRetention is for the blobs of replies, which are read at once or never.
	replyRetention = 6 * time.Hour
	// lateReply is how long past its request's TTL a reply waits for the broker.
	lateReply     = 10 * time.Second
	noticeTimeout = 30 * time.Second
)

// ReplyAddress is where the reply to one request goes. It can be stored, or sent
// on to another handler.
type ReplyAddress struct {
	Queue         string    `json:"queue"`
	CorrelationID string    `json:"correlationId,omitempty"`
	Token         string    `json:"token,omitempty"`     // empty if other software asked
	RequestID     string    `json:"requestId,omitempty"` // so that the reply is erased with it
	Expires       time.Time `json:"expires,omitzero"`    // when the caller stops waiting
}

var (
	errNotARequest = Permanent(errors.New("reply: the message is no request, as its ReplyTo is empty"))
	errTooLate     = errors.New("reply: the handler has returned, so the caller was told that no reply will come; call ReplyLater before it returns")
)

// Reply answers a [Request], or other software's message that has a ReplyTo. It
// is a send, and in an outbox's transaction it goes out only if that commits. It
// succeeds if the caller has gone. The caller takes the first reply.
func (m *Message[T]) Reply(ctx context.Context, value any, options ...SendOption) error {
	h := m.handling
	switch {
	case h == nil:
		return errNotARequest
	case h.toldNoReply.Load():
		return errTooLate
	}
	err := h.endpoint.bus.Reply(ctx, h.replyAddress(m.ID), value, options...)
	if err == nil {
		h.answered.Store(true)
	}
	return err
}

// ReplyLater keeps the caller waiting after the handler has returned, and gives
// the address to pass to [Bus.Reply].
func (m *Message[T]) ReplyLater() ReplyAddress {
	if m.handling == nil {
		return ReplyAddress{}
	}
	m.handling.answered.Store(true)
	return m.handling.replyAddress(m.ID)
}

// Reply is [Message.Reply] for an address from [Message.ReplyLater], in any process.
func (b *Bus) Reply(ctx context.Context, to ReplyAddress, value any, options ...SendOption) error {
	if to.Queue == "" {
		return errNotARequest
	}
	m := b.newOutgoing(ctx, transport.Address{Name: to.Queue}, value, options)
	m.correlationID = to.CorrelationID
	m.ownHeaders = map[string]string{wire.ReplyHeader: cmp.Or(to.Token, wire.NoToken)}
	m.retention = cmp.Or(m.retention, replyRetention)
	m.requestID = to.RequestID
	m.plain = to.Token == ""

	wanted := ctx
	// One caller's queue that is down must not hold a worker for ever.
	if !to.Expires.IsZero() && b.stageOf(ctx) == nil {
		var cancel context.CancelFunc
		wanted, cancel = context.WithDeadline(ctx, to.Expires.Add(lateReply))
		defer cancel()
	}
	err := b.send(wanted, m)
	if err == nil || wanted.Err() != nil && ctx.Err() == nil {
		return nil
	}
	return fmt.Errorf("reply to %.300q: %w", to.Queue, err)
}

// notice stands in for a reply. An error may quote a payload, so it travels in
// the body, which a Cipher encrypts.
type notice struct {
	Error string `json:"error"`
}

// NoReply only logs a failure, which costs the caller no more than a wait.
func (ep endpointHandlers) NoReply(ctx context.Context, request map[string]string, reason, text string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), noticeTimeout)
	defer cancel()
	defer context.AfterFunc(ep.bus.life, cancel)()
	if err := ep.bus.sendNotice(ctx, request, reason, text); err != nil {
		ep.logger.Warn("claimbus: cannot tell a caller that its request gets no reply", "reason", reason, "error", err)
	}
}

// sendNotice passes no middleware, stage or pause, as a retry does not.
func (b *Bus) sendNotice(ctx context.Context, request map[string]string, reason, text string) error {
	route, err := b.sender.Route(transport.Address{Name: request[transport.ReplyToHeader]})
	if err != nil {
		return err
	}
	m := send.Message{Class: send.Recovery, Envelope: databus.Envelope{
		Type:    "claimbus.no-reply",
		Headers: map[string]string{wire.ReplyHeader: request[wire.RequestHeader], wire.NoReplyHeader: reason},
	}}
	target := route.Target(time.Time{})
	target.Serializer = codec.JSON
	target.Retention = replyRetention
	if _, err := b.databus.Fit(ctx, &m.Envelope, notice{Error: text}, target); err != nil {
		return err
	}
	return route.Enqueue(ctx, m).Wait(ctx)
}
