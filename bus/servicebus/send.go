package servicebus

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/claimbus/claimbus/bus/transport"
)

// largestBatch is the most that any tier takes in one batch.
const largestBatch = 1 << 20

// How long a topic's subscriptions go uncounted, by the last count's result. A
// count costs as much of a namespace's throughput as ten sends.
const (
	recountHeard  = time.Minute
	recountFailed = time.Hour
)

type sender struct {
	link      *azservicebus.Sender
	limit     atomic.Int64 // zero until measured
	nextCount atomic.Pointer[time.Time]
	// needsSessions gives a session ID to messages with no group. A queue asks for
	// that by refusing one. A topic would only set it aside for such a subscriber.
	needsSessions atomic.Bool
	used          time.Time // under Transport.mu
}

func (t *Transport) sender(name string) (*sender, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.senders == nil {
		return nil, errClosed
	}
	if t.senders[name] == nil {
		link, err := t.clients.Messaging.NewSender(name, nil)
		if err != nil {
			return nil, err
		}
		t.senders[name] = &sender{link: link}
	}
	s := t.senders[name]
	s.used = time.Now()
	t.closeIdleSenders(s.used)
	return s, nil
}

// closeIdleSenders keeps a process that answers many queues from holding a link
// to each for ever. The caller holds t.mu.
func (t *Transport) closeIdleSenders(now time.Time) {
	if now.Sub(t.swept) < t.timing.idleSender {
		return
	}
	t.swept = now
	for name, s := range t.senders {
		if now.Sub(s.used) > t.timing.idleSender {
			delete(t.senders, name)
			go s.close()
		}
	}
}

// dropSender makes the next send attach a new link.
func (t *Transport) dropSender(name string, s *sender) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.senders[name] == s {
		delete(t.senders, name)
		go s.close()
	}
}

func (s *sender) close() { closePromptly(func(ctx context.Context) { _ = s.link.Close(ctx) }) }

// Send implements [transport.Transport].
func (t *Transport) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	name, err := entityName(to.Name)
	if err != nil {
		transport.FailAll(errs, err)
		return
	}
	s, err := t.sender(name)
	if err != nil {
		transport.FailAll(errs, err)
		return
	}
	if to.Topic {
		s.needsSessions.Store(true)
	}
	for done := 0; done < len(msgs); {
		done += s.sendSome(ctx, msgs[done:], errs[done:])
	}
	// Only the refusal of a new link says for certain that nothing was accepted.
	if slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, transport.ErrDenied) }) {
		t.dropSender(name, s)
	}
	if !to.Topic {
		return
	}
	unheard := slices.Contains(errs, nil) && t.hasNoSubscription(ctx, name, s)
	for i, err := range errs {
		if err == nil && unheard {
			errs[i] = transport.ErrNoSubscriber
		} else if errors.Is(err, transport.ErrNoRoute) {
			errs[i] = fmt.Errorf("%w: %s", transport.ErrNoSubscriber, err.Error())
		}
	}
}

// hasNoSubscription reports whether a topic that has just taken events is known to
// have dropped them. Azure does not say so in its answer, and counting needs the
// right to manage, so when in doubt this is false.
func (t *Transport) hasNoSubscription(ctx context.Context, topic string, s *sender) bool {
	due := s.nextCount.Load()
	if due != nil && time.Now().Before(*due) || !s.nextCount.CompareAndSwap(due, new(time.Now().Add(recountHeard))) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, t.timing.countWithin)
	defer cancel()
	n, err := t.countSubscriptions(ctx, topic)
	switch {
	case cannotManage(err):
		s.nextCount.Store(new(time.Now().Add(recountFailed)))
	case err == nil && n == 0:
		s.nextCount.Store(new(time.Now().Add(t.timing.countAfter)))
		return true
	}
	return false
}

// sendSome sends the messages that fill one batch, and returns how many it is
// done with, which is at least one.
func (s *sender) sendSome(ctx context.Context, msgs []transport.Outgoing, errs []error) int {
	limit, err := s.linkLimit(ctx)
	var batch *azservicebus.MessageBatch
	if err == nil {
		batch, err = s.newBatch(ctx)
	}
	if err != nil {
		transport.FailAll(errs, classify(err))
		return len(msgs)
	}
	withSessions := s.needsSessions.Load()
	n := s.fill(batch, limit, withSessions, msgs, errs)
	if batch.NumMessages() == 0 {
		return n
	}
	err = do(ctx, func() error { return s.link.SendMessageBatch(ctx, batch, nil) })
	if !withSessions && errors.Is(classify(err), errSessions) {
		s.needsSessions.Store(true)
		return s.sendSome(ctx, msgs, errs)
	}
	oneByOne := batch.NumMessages() > 1 && mayPassSingly(err)
	for i := range n {
		switch {
		case errs[i] != nil: // it was not in the batch
		case oneByOne:
			s.sendSome(ctx, msgs[i:i+1], errs[i:i+1])
		default:
			errs[i] = classifyTransfer(err)
		}
	}
	return n
}

// fill adds messages until the batch is full, and returns how many it has added
// or failed.
func (s *sender) fill(batch *azservicebus.MessageBatch, limit int, withSessions bool, msgs []transport.Outgoing, errs []error) int {
	noGroup := noGroupSession(&msgs[0])
	for i := range msgs {
		if size(&msgs[i].Envelope) > limit {
			errs[i] = &transport.TooLargeError{Limit: limit}
			continue
		}
		m := encode(&msgs[i])
		if withSessions && m.SessionID == nil {
			m.SessionID = &noGroup
		}
		err := batch.AddMessage(m, nil)
		if errors.Is(err, azservicebus.ErrMessageTooLarge) {
			if batch.NumMessages() > 0 {
				return i
			}
			s.limit.Store(0)
			err = fmt.Errorf("%w: the link's size limit has changed", transport.ErrUnavailable)
		}
		errs[i] = err
	}
	return len(msgs)
}

// mayPassSingly reports whether a batch may have been refused for one message in
// it, or for being a batch. A partitioned entity takes none whose messages differ
// in their group or, with duplicate detection, in their ID.
func mayPassSingly(err error) bool {
	remote, ok := errors.AsType[*amqp.Error](err)
	return ok && (remote.Condition == amqp.ErrCondNotAllowed || remote.Condition == amqp.ErrCondMessageSizeExceeded)
}

// classifyTransfer gives a send's error its kind. After a broken link the SDK sends
// again, whatever its options, and reports the last try alone. So a refusal leaves
// the outcome unknown, unless the first try must have met it too, or what that try
// stored has gone with its queue.
func classifyTransfer(err error) error {
	err = classify(err)
	if err == nil || errors.Is(err, transport.ErrTooLarge) || errors.Is(err, errSessions) || errors.Is(err, transport.ErrNoRoute) {
		return err
	}
	return fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, err)
}

func (s *sender) newBatch(ctx context.Context) (*azservicebus.MessageBatch, error) {
	return within(ctx, func() (*azservicebus.MessageBatch, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return s.link.NewMessageBatch(ctx, nil)
	})
}

// linkLimit finds the size limit that the service set on the link. The SDK shows
// it only through what a batch will take, which costs no I/O to try.
func (s *sender) linkLimit(ctx context.Context) (int, error) {
	if limit := s.limit.Load(); limit > 0 {
		return int(limit), nil
	}
	var (
		filler = make([]byte, largestBatch)
		limit  int
		err    error
	)
	sort.Search(largestBatch, func(n int) (tooLarge bool) {
		var batch *azservicebus.MessageBatch
		if err == nil {
			batch, err = s.newBatch(ctx)
		}
		if err != nil || batch.AddMessage(&azservicebus.Message{Body: filler[:n]}, nil) != nil {
			return true
		}
		limit = min(int(batch.NumBytes()), largestBatch)
		return false
	})
	if err == nil {
		s.limit.Store(int64(limit))
	}
	return limit, err
}
