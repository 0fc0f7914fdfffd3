package rabbitmq

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

var errRejected = fmt.Errorf("%w: RabbitMQ rejected the message; a queue is full or has failed", transport.ErrUnavailable)

// publisher is a channel in confirm mode. One Send has it at a time, so a
// refusal that closes it harms no other, and all its returns are that Send's.
type publisher struct {
	conn    *connection
	channel *channel
	returns chan amqp.Return
	headers amqp.Table
	flights []flight
	spoiled bool // answers to an abandoned Send may still arrive
}

// flight is a message that was written.
type flight struct {
	index   int // in the batch
	id      string
	body    []byte
	confirm *amqp.DeferredConfirmation // nil if writing failed
}

func (t *Transport) takePublisher(ctx context.Context) (*publisher, error) {
	c, err := t.sending.Get(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.alarmed(); err != nil {
		return nil, err
	}
	for {
		select {
		case p := <-c.idle:
			if !p.channel.IsClosed() {
				return p, nil
			}
		default:
			p := &publisher{conn: c, headers: amqp.Table{}}
			return p, await(ctx, func() error { return p.open(ctx) }, p.release)
		}
	}
}

func (p *publisher) open(ctx context.Context) (err error) {
	p.channel, err = p.conn.openChannel(ctx)
	if err != nil {
		return err
	}
	p.returns = p.channel.NotifyReturn(make(chan amqp.Return, maxBatch))
	return p.channel.Confirm(false)
}

func (p *publisher) release() {
	clear(p.flights)
	p.flights = p.flights[:0]
	if !p.spoiled {
		select {
		case p.conn.idle <- p:
			return
		default:
		}
	}
	go p.channel.Close()
}

// publish sends the first n of msgs, at least one, and sets their errs.
func (p *publisher) publish(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) (n int) {
	n = p.write(ctx, to, msgs[:min(len(msgs), maxBatch)], errs)
	err := p.awaitAnswers(ctx)
	for _, f := range p.flights {
		size := len(f.body)
		if f.confirm != nil && f.confirm.Acked() {
			errs[f.index] = nil
			if int64(size) > p.conn.accepted.Load() {
				p.conn.accepted.Store(int64(size))
			}
			continue
		}
		if limit, ok := refusedSize(err); ok && size > limit {
			p.conn.limit.Store(int64(limit))
			p.conn.accepted.Store(int64(limit))
			errs[f.index] = &transport.TooLargeError{Limit: limit}
			n = f.index + 1 // the broker ignored all that followed
			break
		}
		errs[f.index] = unconfirmed(err)
	}
	p.markReturned(to, errs)
	return n
}

// write hands messages to the socket in one go, and returns how many it dealt
// with. A body over max_message_size closes the channel, which loses the
// confirms of the messages before it. So one that is larger than any accepted
// so far must come first, and ends the run otherwise.
func (p *publisher) write(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) int {
	c := p.conn
	c.socket.Cork()
	defer c.socket.Uncork()
	exchange := "" // the default one, which routes by the queue's name
	if to.Topic {
		exchange = to.Name
	}
	limit, safe := int(c.limit.Load()), int(c.accepted.Load())
	for i := range msgs {
		m := encode(&msgs[i].Envelope, c.client.Config.FrameSize, p.headers)
		if len(m.Body) > limit {
			errs[i] = &transport.TooLargeError{Limit: limit}
			continue
		}
		if len(m.Body) > safe && len(p.flights) > 0 {
			return i
		}
		safe = max(safe, len(m.Body))

		if err := cmp.Or(c.socket.AwaitRoom(ctx), c.alarmed()); err != nil {
			errs[i] = err
			return i + 1
		}
		confirm, err := p.channel.PublishWithDeferredConfirm(exchange, to.Name, true, false, m)
		p.flights = append(p.flights, flight{index: i, id: m.MessageId, body: m.Body, confirm: confirm})
		if err != nil {
			return i + 1
		}
	}
	return len(msgs)
}

// awaitAnswers returns nil if the broker has answered every flight, and
// otherwise why it has not.
func (p *publisher) awaitAnswers(ctx context.Context) error {
	// Answers come mostly in order, so starting at the end sleeps only once.
	for i := len(p.flights) - 1; i >= 0; i-- {
		confirm := p.flights[i].confirm
		if confirm == nil {
			return explain(p.channel.whyClosed())
		}
		if confirm.Acked() {
			continue
		}
		select {
		case <-confirm.Done():
		case <-ctx.Done():
			p.spoiled = true
			return errors.Join(ctx.Err(), p.conn.alarmed())
		}
	}
	if p.channel.IsClosed() {
		return explain(p.channel.whyClosed())
	}
	return nil
}

// unconfirmed is the error of a message that was written and not accepted.
func unconfirmed(cause error) error {
	// These refuse the exchange, and so all the messages alike.
	if errors.Is(cause, transport.ErrDenied) || errors.Is(cause, transport.ErrNoRoute) {
		return cause
	}
	return fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, cmp.Or(cause, errRejected))
}

// markReturned fails the messages that reached no queue. The broker confirms
// those too, but returns them first, and in order.
func (p *publisher) markReturned(to transport.Address, errs []error) {
	flights := p.flights
	for range len(p.returns) {
		returned := <-p.returns
		for len(flights) > 0 {
			f := flights[0]
			flights = flights[1:]
			if f.id == returned.MessageId && bytes.Equal(f.body, returned.Body) {
				errs[f.index] = unrouted(to)
				break
			}
		}
	}
}

func unrouted(to transport.Address) error {
	if to.Topic {
		return transport.ErrNoSubscriber
	}
	return fmt.Errorf("%w: RabbitMQ has no queue %q", transport.ErrNoRoute, to.Name)
}
