package consume

import (
	"context"
	"runtime"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// A pack is a delivery that holds several messages, its members. Its lease is
// renewed, and stands in its group's line, like any other, but it takes no worker.
// A goroutine of its own gives each member a lease and a job as the window makes
// room, and settles those leases in the broker's place.
//
// The pack is acknowledged once each member is. If it must go back sooner, it
// first saves which members are done, and its next delivery skips those.

// packPatience is how long members may wait for the window. Then they go back to
// the queue one by one, where any instance can take them, and from then on the
// pack's progress is saved as it is made.
const packPatience = 5 * time.Second

// Pack is the job of a delivery that holds several messages. Run and Postpone
// are not called. Members are known by their index.
type Pack interface {
	Job
	// Count is how many members it claims to have.
	Count() int
	// Open returns the members, and which of them earlier deliveries have done.
	// If it cannot, it returns nil, and settles the lease as Run would.
	Open() (members []transport.Envelope, done []bool)
	// Save records which members are done, for the next delivery.
	Save(ctx context.Context, done []bool) error
	// Forget deletes that record, once the pack is acknowledged.
	Forget()
	// SendAlone puts messages on the queue, and reports which ones the broker took.
	SendAlone(members []transport.Envelope) (sent []bool)
}

// packing is a session's state for packs.
type packing struct {
	// One pack at a time feeds the window, and one at a time is sent back, so
	// that the others stay closed.
	feeding, sharing chan struct{}
	roomMade         chan struct{}

	// Guarded by session.mu.
	packs   int // leases of packs
	members int // leases of their members
	waiting int // members with no lease yet, of the packs whose turn has come
}

func newPacking() packing {
	return packing{feeding: make(chan struct{}, 1), sharing: make(chan struct{}, 1), roomMade: make(chan struct{}, 1)}
}

// messagesInHand and deliveriesInHand differ by what packs hold. The caller holds s.mu.
func (s *session) messagesInHand() int { return len(s.leases) - s.packing.packs + s.packing.waiting }

func (s *session) deliveriesInHand() int { return len(s.leases) - s.packing.members }

// notePacks follows the admission of leases. The caller holds s.mu.
func (s *session) notePacks(leases []*Lease) {
	messages := len(leases)
	for _, l := range leases {
		if l.pack != nil {
			s.packing.packs++
			messages += l.packed - 1
		}
	}
	if len(leases) > 0 {
		s.window.perDelivery = messages / len(leases)
	}
}

// forgetPacked follows the end of a lease. The caller holds s.mu.
func (s *session) forgetPacked(l *Lease) {
	if l.pack != nil {
		s.packing.packs--
	}
	if l.memberOf != nil {
		s.packing.members--
		signal(s.packing.roomMade)
	}
}

// steerForPacks is for a caller who holds s.mu.
func (s *session) steerForPacks() {
	if s.pusher != nil && s.window.fitPacks(s.deliveriesInHand(), s.messagesInHand()) {
		signal(s.resized)
	}
}

// InPack reports whether the message is a member of a pack.
func (l *Lease) InPack() bool { return l.memberOf != nil }

// unpacking is one pack's way through a session.
type unpacking struct {
	*session
	lease *Lease
	group string // of the members' own line, if they are in order

	members []transport.Envelope // nil until it is open
	done    []bool
	unfed   []int // members that have had no lease
	unsaved bool  // done has changed

	running  int   // members whose leases are not over
	released []int // members that were handed back
	counted  int   // its part of packing.waiting
	feeds    bool  // it has the turn to feed
	overdue  bool

	settledSome chan struct{}
	// Guarded by session.mu.
	settled []*Lease
	broken  bool // a member in order was handed back, so none behind it may run
}

// startPack does not wait. The caller holds s.mu.
func (s *session) startPack(l *Lease) {
	if l.finished {
		return
	}
	l.started = true
	u := &unpacking{session: s, lease: l, counted: l.packed, settledSome: make(chan struct{}, 1)}
	if l.Ordered() {
		u.group = databus.NewID()
	}
	l.unpacking = true
	s.packing.waiting += u.counted
	s.steerForPacks()
	go u.run()
}

func (u *unpacking) run() {
	patience := time.NewTimer(packPatience)
	defer patience.Stop()
	// Members in order must keep their place, an exclusive receiver has nobody to
	// share with, and a runner for nested requests is about to stop.
	mayShare := !u.lease.Ordered() && !u.exclusive && !u.OnlyNested
	shared := false

	for u.running > 0 || u.wantsToFeed() {
		var feeding, sharing chan<- struct{}
		var roomMade, stopped, lost <-chan struct{}
		if u.wantsToFeed() {
			stopped = u.intake.Done()
			lost = u.lease.ctx.Done()
			if u.feeds {
				roomMade = u.packing.roomMade
			} else {
				feeding = u.packing.feeding
			}
		}
		// Once for those that wait, lest a broker that takes no sends hold them up.
		if mayShare && u.overdue && (u.hasUnfed() && !shared || len(u.released) > 0) {
			sharing = u.packing.sharing
		}

		select {
		case feeding <- struct{}{}:
			u.feeds = true
			if !u.open() {
				return
			}
		case sharing <- struct{}{}:
			shared = true
			u.passTurn()
			opened := u.open()
			if opened {
				u.share()
			}
			<-u.packing.sharing
			if !opened {
				return
			}
		case <-u.settledSome:
			runtime.Gosched() // handlers that are about to finish fill the batch
		case <-patience.C:
			u.overdue = true
		case <-roomMade:
		case <-stopped:
		case <-lost:
		}
		u.endSettled()
		u.feed()
	}
	u.conclude()
}

func (u *unpacking) hasUnfed() bool { return u.members == nil || len(u.unfed) > 0 }

func (u *unpacking) wantsToFeed() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.hasUnfed() && u.mayFeed()
}

// mayFeed is for a caller who holds u.mu.
func (u *unpacking) mayFeed() bool {
	return !u.broken && u.intake.Err() == nil && u.lease.ctx.Err() == nil
}

// open reports false if the pack cannot be read, and its job has taken over.
func (u *unpacking) open() bool {
	if u.members != nil {
		return true
	}
	u.members, u.done = u.lease.pack.Open()
	if u.members == nil {
		u.stop()
		return false
	}
	for i, done := range u.done {
		if !done {
			u.unfed = append(u.unfed, i)
		}
	}
	return true
}

// feed gives leases to as many members as the window has room for.
func (u *unpacking) feed() {
	if u.members == nil {
		return
	}
	u.mu.Lock()
	n := 0
	if u.feeds && u.mayFeed() {
		n = min(max(u.window.limit()-u.packing.members, 0), len(u.unfed))
	}
	u.mu.Unlock()

	leases := make([]*Lease, n)
	for i := range leases {
		leases[i] = u.newMember(u.unfed[i])
	}
	u.unfed = u.unfed[n:]
	u.running += n

	u.mu.Lock()
	defer u.mu.Unlock()
	u.packing.members += n
	mayFeed := u.mayFeed()
	for _, l := range leases {
		u.leases[l] = struct{}{}
		if !mayFeed {
			l.behind = true // it is in no line
			u.finish(l, transport.Release)
		} else if u.join(l) {
			u.dispatchSoon(l)
		}
	}
	u.recount(len(u.unfed))
	if len(u.unfed) == 0 || !mayFeed {
		u.passTurn()
	}
}

func (u *unpacking) newMember(index int) *Lease {
	whole := u.lease
	d := &transport.Delivery{Envelope: u.members[index], Redelivered: whole.Redelivered, Deliveries: whole.Deliveries}
	l := &Lease{Delivery: d, session: u.session, depth: wire.Depth(d.Headers), group: u.group, memberOf: u, index: index}
	l.ctx, l.cancel = context.WithCancelCause(whole.ctx)
	l.job = u.Admit(l)
	return l
}

// recount says how many of its members wait for a lease. The caller holds u.mu.
func (u *unpacking) recount(waiting int) {
	if waiting < u.counted {
		signal(u.changed)
	}
	u.packing.waiting += waiting - u.counted
	u.counted = waiting
	u.steerForPacks()
}

func (u *unpacking) passTurn() {
	if u.feeds {
		u.feeds = false
		<-u.packing.feeding
	}
}

// settle takes the settlement of a member. The caller holds u.mu.
func (u *unpacking) settle(l *Lease) {
	u.settled = append(u.settled, l)
	u.broken = u.broken || l.Ordered() && l.op == transport.Release
	signal(u.settledSome)
}

// endSettled ends the leases of members that have been settled.
func (u *unpacking) endSettled() {
	u.mu.Lock()
	settled := u.settled
	u.settled = nil
	u.mu.Unlock()

	var acknowledged, released []*Lease
	awaited := false
	for _, l := range settled {
		if l.op == transport.Release {
			released = append(released, l)
			u.released = append(u.released, l.index)
			continue
		}
		acknowledged = append(acknowledged, l)
		u.markDone(l.index)
		awaited = awaited || l.settled != nil
	}
	u.running -= len(settled)

	// Most packs are done in moments, and never call the store. One that has come
	// before may be killing its process.
	errs := make([]error, len(acknowledged))
	atRisk := u.overdue || u.lease.Redelivered
	if awaited || atRisk && slices.Contains(u.done, false) {
		if !u.save() {
			transport.FailAll(errs, transport.ErrLeaseLost)
		}
	}
	if len(acknowledged) > 0 {
		u.ended(transport.Ack, acknowledged, errs)
	}
	if len(released) > 0 {
		u.ended(transport.Release, released, make([]error, len(released)))
	}
}

func (u *unpacking) markDone(index int) {
	u.done[index] = true
	u.unsaved = true
}

// save reports whether the next delivery would skip all that is done.
func (u *unpacking) save() bool {
	if u.unsaved {
		u.unsaved = u.lease.pack.Save(u.settling, u.done) != nil
	}
	return !u.unsaved
}

// share sends back, one by one, the members that have no lease. Any that the broker
// does not take are run here after all, or go back with the pack.
func (u *unpacking) share() {
	indexes := slices.Concat(u.unfed, u.released)
	members := make([]transport.Envelope, len(indexes))
	for i, index := range indexes {
		members[i] = u.members[index]
	}
	for i, sent := range u.lease.pack.SendAlone(members) {
		if sent {
			u.markDone(indexes[i])
		}
	}
	u.unfed = slices.DeleteFunc(u.unfed, func(index int) bool { return u.done[index] })
	u.released = nil
}

// stop gives up the pack's claims on the session.
func (u *unpacking) stop() {
	u.passTurn()
	u.mu.Lock()
	defer u.mu.Unlock()
	u.recount(0)
	u.lease.unpacking = false
}

// conclude settles the pack, once none of its members has a lease.
func (u *unpacking) conclude() {
	u.stop()
	if u.members == nil || slices.Contains(u.done, false) {
		u.save()
		u.lease.Release()
		return
	}
	if u.lease.AckAndWait() != nil {
		u.save()
		return
	}
	u.lease.pack.Forget()
}
