package budget

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// hold reserves in the background, and reports through granted when it has.
func hold(t *testing.T, a *Account, bytes int64) (r *Reservation, granted *atomic.Bool) {
	r, granted = new(a.Reservation()), new(atomic.Bool)
	go func() { granted.Store(r.Grow(t.Context(), bytes) == nil) }()
	synctest.Wait()
	return r, granted
}

func TestAnAccountWaitsInTurnForItsOwnWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := New(1600).Account()
		first, _ := hold(t, a, 1000)
		_, large := hold(t, a, 1000)
		_, small := hold(t, a, 200)
		if large.Load() || small.Load() {
			t.Fatal("the limit was passed, or a small reservation overtook a large one")
		}
		first.Release()
		synctest.Wait()
		if !large.Load() || !small.Load() {
			t.Fatal("they were not served")
		}
	})
}

func TestAnAccountNeverWaitsForAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1600)
		greedy, modest := b.Account(), b.Account()
		hold(t, greedy, math.MaxInt64)
		hold(t, greedy, 900)
		for n := range 11 {
			if _, granted := hold(t, modest, 10); granted.Load() != (n < 10) {
				t.Fatalf("reservation %d against a share of 100: granted is %v", n, granted.Load())
			}
		}
		if _, granted := hold(t, b.Account(), 1500); !granted.Load() {
			t.Fatal("an idle account was refused its one reservation")
		}
	})
}

func TestGivingUpLetsTheNextIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := New(1600).Account()
		hold(t, a, 1000)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go func() {
			if err := new(a.Reservation()).Grow(brief, 1000); !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
		}()
		synctest.Wait()
		_, granted := hold(t, a, 500)
		time.Sleep(2 * time.Second)
		if !granted.Load() {
			t.Fatal("it still waits behind a reservation that gave up")
		}
	})
}

// synctest fails the test if the goroutines deadlock.
func TestGrowingStaysBoundedAndNeverDeadlocks(t *testing.T) {
	const limit, largest = 1600, 1200
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			b := New(limit)
			a := b.Account()
			var held atomic.Int64
			var workers sync.WaitGroup
			for worker := range uint64(16) {
				workers.Go(func() {
					dice := rand.New(rand.NewPCG(seed, worker))
					r, total := a.Reservation(), int64(0)
					for range 3 {
						more := 1 + dice.Int64N(largest/3)
						total += more
						if err := r.Grow(t.Context(), total); err != nil {
							t.Error(err)
						}
						if now := held.Add(more); now > limit+largest {
							t.Errorf("seed %d: %d bytes are held", seed, now)
						}
						time.Sleep(time.Duration(dice.IntN(100)))
					}
					held.Add(-total)
					r.Release()
				})
			}
			workers.Wait()
			if b.used != 0 || a.active != 0 || len(b.blocked) != 0 {
				t.Errorf("seed %d: left %d bytes, %d active, %d blocked", seed, b.used, a.active, len(b.blocked))
			}
		})
	}
}
