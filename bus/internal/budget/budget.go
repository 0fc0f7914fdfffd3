// Package budget shares a number of bytes among accounts, such as the endpoints
// of a bus. Work reserves memory from its account before it allocates it.
//
// It keeps two things true. An account only ever waits for its own work: what
// others hold can make it run less at once, but cannot stop it. And a
// reservation can grow with no risk of deadlock. The price of both is that each
// account may go over the limit, by its guaranteed share or by one reservation.
package budget

import (
	"container/list"
	"context"
	"sync"
)

// shares is how many accounts can have their guaranteed share at once.
const shares = 16

// Budget is the bytes that its accounts share.
type Budget struct {
	limit int64

	mu      sync.Mutex // guards the accounts and reservations too
	used    int64
	blocked map[*Account]struct{} // accounts that have waiters
}

// New returns a budget of limit bytes.
func New(limit int64) *Budget {
	return &Budget{limit: limit, blocked: map[*Account]struct{}{}}
}

// Account is one user of a budget. Its reservations are served in turn.
type Account struct {
	budget  *Budget
	used    int64
	active  int       // reservations that hold bytes and are not waiting for more
	waiters list.List // of *waiter
}

// Account returns a new account. It needs no closing.
func (b *Budget) Account() *Account { return &Account{budget: b} }

// Reservation is the memory of one piece of work. It is not safe for concurrent use.
type Reservation struct {
	account *Account
	bytes   int64
}

// Reservation returns a reservation of no bytes yet.
func (a *Account) Reservation() Reservation { return Reservation{account: a} }

type waiter struct {
	more    int64
	granted chan struct{}
}

// Grow waits until the reservation has total bytes. One that is over the whole
// limit is granted once it is alone in its account.
func (r *Reservation) Grow(ctx context.Context, total int64) error {
	a, b := r.account, r.account.budget
	more := min(total, b.limit) - r.bytes
	if more <= 0 {
		return nil
	}
	growing := r.bytes > 0

	b.mu.Lock()
	if growing {
		a.active--
	}
	if (growing || a.waiters.Len() == 0) && a.hasRoom(more) {
		a.take(more)
		b.mu.Unlock()
		r.bytes += more
		return nil
	}
	w := &waiter{more: more, granted: make(chan struct{})}
	var place *list.Element
	if growing { // it goes first, since it gives nothing back until it is served
		place = a.waiters.PushFront(w)
	} else {
		place = a.waiters.PushBack(w)
	}
	b.blocked[a] = struct{}{}
	b.mu.Unlock()

	select {
	case <-w.granted:
	case <-ctx.Done():
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-w.granted:
		r.bytes += more
		return nil
	default:
	}
	a.waiters.Remove(place)
	if growing {
		a.active++
	}
	a.serve()
	return ctx.Err()
}

// Release gives the reservation's bytes back. It may be called again.
func (r *Reservation) Release() {
	if r.bytes == 0 {
		return
	}
	a, b := r.account, r.account.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= r.bytes
	a.used -= r.bytes
	a.active--
	r.bytes = 0
	b.serveBlocked()
}

func (b *Budget) serveBlocked() {
	for blocked := range b.blocked {
		blocked.serve()
	}
}

func (a *Account) hasRoom(more int64) bool {
	b := a.budget
	free := b.limit - b.used
	withinShare := more <= b.limit/shares-a.used && more-free <= b.limit
	return more <= free || withinShare || a.active == 0
}

func (a *Account) take(more int64) {
	a.budget.used += more
	a.used += more
	a.active++
}

// serve grants what it can, in order.
func (a *Account) serve() {
	for a.waiters.Len() > 0 {
		first := a.waiters.Front()
		w := first.Value.(*waiter)
		if !a.hasRoom(w.more) {
			return
		}
		a.take(w.more)
		a.waiters.Remove(first)
		close(w.granted)
	}
	delete(a.budget.blocked, a)
}
