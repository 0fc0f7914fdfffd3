package natsconf

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/claimbus/claimbus/internal/fault"
)

// Answer is what came of a request.
type Answer struct {
	Msg *nats.Msg
	Err error
	// Unknown says that the request failed after it was sent, so the server may have acted on it.
	Unknown bool
}

// batch is the requests of one RequestAll. The Conn's mutex guards it.
type batch struct {
	answers []Answer
	left    int
	done    chan struct{}
}

type request struct {
	subject string
	batch   *batch
	index   int
}

// Request sends a message and returns the answer.
func (c *Conn) Request(ctx context.Context, msg *nats.Msg) (*nats.Msg, error) {
	answer := c.RequestAll(ctx, []*nats.Msg{msg})[0]
	return answer.Msg, answer.Err
}

// RequestAll sends messages in order, and then waits for their answers, for as
// long as those keep coming. It sets each message's Reply, and keeps none of
// them. A subject that nobody serves gives [nats.ErrNoResponders].
func (c *Conn) RequestAll(ctx context.Context, msgs []*nats.Msg) []Answer {
	if len(msgs) == 0 {
		return nil
	}
	b := &batch{answers: make([]Answer, len(msgs)), left: len(msgs), done: make(chan struct{})}
	c.mu.Lock()
	first := c.lastID + 1
	for i, msg := range msgs {
		c.lastID++
		c.requests[c.lastID] = request{msg.Subject, b, i}
	}
	c.mu.Unlock()

	for i, msg := range msgs {
		id := first + uint64(i)
		msg.Reply = c.inbox + strconv.FormatUint(id, 36)
		if err := c.Publish(ctx, msg); err != nil {
			c.fail(id, 1, Answer{Err: err})
		}
	}
	if err := c.await(ctx, b); err != nil {
		c.fail(first, len(msgs), Answer{Err: err, Unknown: true})
	}
	return b.answers
}

// Publish queues a message, and waits only while much is queued already. After
// an error, the message has not been sent.
func (c *Conn) Publish(ctx context.Context, msg *nats.Msg) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.socket.queue.AwaitRoom(ctx); err != nil {
		return err
	}
	return Explain(c.NATS.PublishMsg(msg))
}

func (c *Conn) await(ctx context.Context, b *batch) error {
	ticker := time.NewTicker(c.config.Timeout)
	defer ticker.Stop()
	leftBefore, wasBusy := len(b.answers), false
	for {
		select {
		case <-b.done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-c.Done():
			return c.Err()
		case <-ticker.C:
		}
		c.mu.Lock()
		left := b.left
		c.mu.Unlock()
		// On a slow link, the request may not have left yet. It has one more turn for that.
		busy := !wasBusy && c.socket.busy()
		if left == leftBefore && !busy {
			return fmt.Errorf("%w within %v", ErrNoAnswer, c.config.Timeout)
		}
		leftBefore, wasBusy = left, busy
	}
}

// ErrNoAnswer is what a stream gives while it elects a leader. It matches [fault.ErrUnavailable].
var ErrNoAnswer = fmt.Errorf("%w: JetStream did not answer", fault.ErrUnavailable)

func (c *Conn) onAnswer(msg *nats.Msg) {
	id, _ := strconv.ParseUint(strings.TrimPrefix(msg.Subject, c.inbox), 36, 64)
	answer := Answer{Msg: msg}
	if len(msg.Data) == 0 && msg.Header.Get("Status") == "503" {
		answer = Answer{Err: Explain(nats.ErrNoResponders)}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answer(id, answer)
}

// fail answers those of count requests from first on that are still waiting.
func (c *Conn) fail(first uint64, count int, answer Answer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range uint64(count) {
		c.answer(first+i, answer)
	}
}

// answer needs the mutex.
func (c *Conn) answer(id uint64, answer Answer) {
	r, waiting := c.requests[id]
	if !waiting {
		return
	}
	delete(c.requests, id)
	r.batch.answers[r.index] = answer
	r.batch.left--
	if r.batch.left == 0 {
		close(r.batch.done)
	}
}
