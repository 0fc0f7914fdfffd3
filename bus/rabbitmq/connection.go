package rabbitmq

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/bus/transport"
)

// closeTimeout is how long closing waits for the broker to answer.
const closeTimeout = 2 * time.Second

// connection is one AMQP connection. Everything that belongs to it, such as
// channels and what was learned of the broker's limit, ends with it.
type connection struct {
	client  *amqp.Connection
	socket  *socket
	alarm   atomic.Pointer[string] // why the broker is not reading, if it is not
	watched chan struct{}          // closed when the client has shut down

	// Receivers and idle publishers keep their channels, so they get half at
	// most. Everything else can then wait its turn for one.
	channels  chan struct{} // holds a value for each that is open
	receivers *semaphore.Weighted
	idle      chan *publisher

	limit    atomic.Int64 // a larger body would be refused
	accepted atomic.Int64 // a body of this size was confirmed
}

func newConnection(client *amqp.Connection, s *socket) *connection {
	most := int(client.Config.ChannelMax)
	c := &connection{
		client: client, socket: s, watched: make(chan struct{}),
		channels:  make(chan struct{}, most),
		receivers: semaphore.NewWeighted(int64(max(most/2, 1))),
		idle:      make(chan *publisher, min(8*concurrency, most/2)),
	}
	c.limit.Store(assumedLimit)
	blocks := client.NotifyBlocked(make(chan amqp.Blocking, 1))
	go func() {
		defer close(c.watched)
		for block := range blocks {
			if block.Active {
				c.alarm.Store(&block.Reason)
			} else {
				c.alarm.Store(nil)
			}
		}
	}()
	return c
}

func (c *connection) Alive() bool { return !c.client.IsClosed() }

func (c *connection) Close() {
	if c.alarmed() == nil {
		cut := time.AfterFunc(closeTimeout, func() { _ = c.socket.Close() })
		_ = c.client.Close()
		cut.Stop()
	}
	_ = c.socket.Close()
	<-c.watched
}

func (c *connection) alarmed() error {
	if reason := c.alarm.Load(); reason != nil {
		return fmt.Errorf("%w: RabbitMQ takes no messages until its alarm clears (%s)", transport.ErrUnavailable, *reason)
	}
	return nil
}

// channel is an AMQP channel that remembers why it closed.
type channel struct {
	*amqp.Channel
	closed chan struct{}
	reason error // set before closed is
}

// openChannel can block for as long as the connection lives; see await.
func (c *connection) openChannel(ctx context.Context) (*channel, error) {
	select {
	case c.channels <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	opened, err := c.client.Channel()
	if err != nil {
		<-c.channels
		return nil, err
	}
	ch := &channel{Channel: opened, closed: make(chan struct{}), reason: amqp.ErrClosed}
	reasons := opened.NotifyClose(make(chan *amqp.Error, 1))
	go func() {
		defer close(ch.closed)
		if reason := <-reasons; reason != nil {
			ch.reason = reason
		}
		<-c.channels
	}()
	return ch, nil
}

// whyClosed is for a channel on which a call has failed, or that is closed.
func (ch *channel) whyClosed() error {
	<-ch.closed
	return ch.reason
}

// withChannel gives use a channel of its own, because a refusal closes it.
func (c *connection) withChannel(ctx context.Context, use func(*amqp.Channel) error) error {
	return await(ctx, func() error {
		ch, err := c.openChannel(ctx)
		if err != nil {
			return err
		}
		defer ch.Close()
		return use(ch.Channel)
	}, nil)
}

func (c *connection) roundTrip(ctx context.Context) error {
	return c.withChannel(ctx, func(*amqp.Channel) error { return nil })
}

// await runs client calls, which take no context, and explains their error. If
// ctx ends first they go on, at most until the connection ends, and are undone
// if they succeed.
func await(ctx context.Context, calls func() error, undo func()) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := make(chan error)
	go func() {
		err := calls()
		select {
		case result <- err:
		case <-ctx.Done():
			if err == nil && undo != nil {
				undo()
			}
		}
	}()
	select {
	case err := <-result:
		if err != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		return explain(err)
	case <-ctx.Done():
		return ctx.Err()
	}
}
