package bus

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/claimbus/claimbus/bus/transport"
)

var errBehindGap = errors.New("not sent, because the handler's earlier send to this group failed")

type sendGroup struct {
	to    transport.Address
	group string
}

// groupSend is a handler's asynchronous send with a group. If it fails unseen, the
// handler runs again and repeats it. So the sends behind it must not leave now, or
// they would arrive first. A nil groupSend never fails.
type groupSend struct {
	ahead   *groupSend
	failure atomic.Pointer[error]
	seen    atomic.Bool // Wait has returned its result, so the handler decides what follows
}

// lastUnseen returns the latest send of m's group whose result the handler has not seen.
func (h *handlerSends) lastUnseen(m *Outgoing) *groupSend {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil
	}
	key := sendGroup{m.To, m.group}
	last := h.lastOf[key]
	for last != nil && last.seen.Load() {
		last = last.ahead
		h.lastOf[key] = last
	}
	return last
}

// join makes m the latest send of its group, if it has one.
func (h *handlerSends) join(m *Outgoing) *groupSend {
	if m.group == "" {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lastOf == nil {
		h.lastOf = map[sendGroup]*groupSend{}
	}
	s := &groupSend{ahead: m.ahead}
	h.lastOf[sendGroup{m.To, m.group}] = s
	return s
}

// end records a result. A failure must be recorded before the send leaves its place.
func (s *groupSend) end(err error) {
	if s != nil {
		s.failure.Store(&err)
	}
}

// checkAhead waits for the handler's earlier send to be stored, and fails if that has.
func (d *departure) checkAhead(ctx context.Context) error {
	if d.ahead == nil {
		return nil
	}
	if err := d.place.AwaitTurn(ctx); err != nil {
		return err
	}
	failure := d.ahead.failure.Load()
	switch {
	case failure == nil || *failure == nil:
		return nil
	case errors.Is(*failure, errBehindGap):
		return *failure
	case errors.Is(*failure, ErrOutcomeUnknown): // the outcome of this one is known
		return Unavailable(errBehindGap)
	}
	return fmt.Errorf("%w: %w", errBehindGap, *failure)
}
