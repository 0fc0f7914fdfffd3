package servicebus

import (
	"context"
	"errors"
	"fmt"
	"sort"
	"sync/atomic"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/claimbus/claimbus/bus/transport"
)

// largestBatch is the most that any tier takes in one batch.
const largestBatch = 1 << 20

type sender struct {
	link  *azservicebus.Sender
	limit atomic.Int64 // zero until measured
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
	return t.senders[name], nil
}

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
	for done := 0; done < len(msgs); {
		done += s.sendSome(ctx, msgs[done:], errs[done:])
	}
	for i, err := range errs {
		// A topic that does not exist has no subscriber to miss the message.
		if to.Topic && errors.Is(err, transport.ErrNoRoute) {
			errs[i] = nil
		}
	}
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
	n := 0
	for ; n < len(msgs); n++ {
		if size(&msgs[n].Envelope) > limit {
			errs[n] = &transport.TooLargeError{Limit: limit}
			continue
		}
		err := batch.AddMessage(encode(&msgs[n]), nil)
		if errors.Is(err, azservicebus.ErrMessageTooLarge) {
			if batch.NumMessages() > 0 {
				break
			}
			s.limit.Store(0)
			err = fmt.Errorf("%w: the link's size limit has changed", transport.ErrUnavailable)
		}
		errs[n] = err
	}
	if batch.NumMessages() == 0 {
		return n
	}
	err = do(ctx, func() error { return s.link.SendMessageBatch(ctx, batch, nil) })
	if err != nil && refusal(err) == nil {
		err = fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, classify(err))
	} else {
		err = classify(err)
	}
	for i := range n {
		if errs[i] == nil {
			errs[i] = err
		}
	}
	return n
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
