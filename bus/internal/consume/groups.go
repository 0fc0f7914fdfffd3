package consume

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// In an ordered session, each group's leases stand in a line, and only the first
// of a line gets a worker. When that is acknowledged, the next moves up. When it
// is released, so are all behind it, and the broker delivers them again in order.

var errOutOfTurn = errors.New("a message of an ordered queue went back, so the receiver starts again")

// Ordered reports whether the message has a place in its group. It would lose
// that as a copy, so it must be retried with [Lease.RunAgainAt].
func (l *Lease) Ordered() bool { return l.group != "" }

// InTurn reports whether the message came in its queue's own order: for the first
// time, and not past a group that the broker holds back. A pack speaks for its members.
func (l *Lease) InTurn() bool {
	return !l.Redelivered && !l.InPack() && (!l.session.Ordered || l.session.exclusive)
}

// RunAgainAt keeps the lease, and runs its job again at a time. The job must
// leave the lease alone until then.
func (l *Lease) RunAgainAt(due time.Time) {
	s := l.session
	s.mu.Lock()
	defer s.mu.Unlock()
	l.started = false
	if s.intake.Err() != nil { // the session has already handed back what was waiting
		s.finish(l, transport.Release)
		return
	}
	s.setAside(l, true)
	timer := time.AfterFunc(time.Until(due), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.wake(l)
	})
	// A lease that is lost must not hold up the redelivery of its own message.
	stopWatching := context.AfterFunc(l.ctx, func() { timer.Reset(0) })
	l.stopWaiting = func() {
		stopWatching()
		timer.Stop()
	}
}

func groupOf(d *transport.Delivery) string {
	return cmp.Or(d.Group, d.Headers[transport.GroupHeader])
}

// join puts a lease at the end of its line, and reports whether it is the first.
// The caller holds s.mu, as for all that follows.
func (s *session) join(l *Lease) (first bool) {
	if !l.Ordered() {
		return true
	}
	last := s.lastOfGroup[l.group]
	s.lastOfGroup[l.group] = l
	if last == nil {
		return true
	}
	last.next = l
	l.behind = true
	s.setAside(l, true)
	return false
}

// leaveLine follows the settlement of a lease.
func (s *session) leaveLine(l *Lease, op transport.Op) {
	if l.stopWaiting != nil {
		l.stopWaiting()
	}
	if s.exclusive && op == transport.Release {
		s.stopIntake(errOutOfTurn)
	}
	if !l.Ordered() || l.behind { // the latter goes with its line, or with the session
		return
	}
	next := l.next
	for op == transport.Release && next != nil {
		s.finish(next, transport.Release)
		next = next.next
	}
	l.next = nil
	if next == nil || next.finished {
		delete(s.lastOfGroup, l.group)
		return
	}
	next.behind = false
	s.wake(next)
}

// wake gives a lease that was waiting to the workers.
func (s *session) wake(l *Lease) {
	if l.finished || !l.aside {
		return
	}
	if l.stopWaiting != nil {
		l.stopWaiting()
	}
	s.setAside(l, false)
	if l.pack != nil {
		s.startPack(l)
		return
	}
	s.dispatchSoon(l)
}

// dispatchSoon does not wait for the workers' queue to have room.
func (s *session) dispatchSoon(l *Lease) {
	if l.depth > 0 {
		go s.offer(l)
		return
	}
	select {
	case s.queueFor(l) <- l:
	default:
		go s.dispatchOne(l)
	}
}

// keepUntilClosed is for deliveries that an exclusive receiver still has, and that
// will not run. The broker counts them as delivered, so only their jobs keep their
// blobs. It takes s.mu itself, and reports false if the receiver has closed.
func (s *session) keepUntilClosed(leases []*Lease) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.kept = append(s.kept, leases...)
	}
	return !s.closed
}

// keepLateArrivals takes what an exclusive receiver delivers while the session's
// last jobs run.
func (s *session) keepLateArrivals() {
	for {
		deliveries, err := s.receiver.Receive(s.over, max(s.caps.MaxBatch, 1))
		s.admitting.Lock()
		s.keepUntilClosed(s.newLeases(deliveries))
		s.admitting.Unlock()
		if err != nil {
			return
		}
	}
}
