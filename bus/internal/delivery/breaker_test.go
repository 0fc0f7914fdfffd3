package delivery

import (
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

var errFailed = errors.New("failed")

func withBreaker(t *testing.T, config BreakerConfig, test func(*testing.T, *Breaker)) {
	synctest.Test(t, func(t *testing.T) { test(t, NewBreaker(config, slog.New(slog.DiscardHandler))) })
}

// feed gives the breaker 100 first attempts, of which one in every so many fails.
func feed(b *Breaker, every int) {
	for n := 1; n <= 100; n++ {
		if n%every == 0 {
			b.Failed(strconv.Itoa(n), false, false, errFailed)
		} else {
			b.Succeeded(false)
		}
	}
}

func retriesLetThrough(b *Breaker) (n int) {
	for n < 10_000 && b.HoldRetry() == 0 {
		n++
	}
	return n
}

func TestSomeFailuresSlowRetriesOnly(t *testing.T) {
	withBreaker(t, BreakerConfig{}, func(t *testing.T, b *Breaker) {
		feed(b, 2)
		if n := retriesLetThrough(b); n != 20 || b.Problem() != nil {
			t.Fatalf("%d retries, problem %v", n, b.Problem())
		}
		for range 1000 {
			if !b.takeTurn() {
				t.Fatal("a first attempt was held back")
			}
		}
		time.Sleep(30 * time.Second)
		feed(b, 20)
		time.Sleep(30 * time.Second)
		if b.Open() {
			t.Fatal("it is open after a cool-down with few failures")
		}
	})
}

func TestOneMessageCountsOnce(t *testing.T) {
	withBreaker(t, BreakerConfig{}, func(t *testing.T, b *Breaker) {
		for n := range 100 {
			b.Succeeded(false)
			b.Failed("stubborn", n > 0, false, errFailed)
			b.Failed(strconv.Itoa(n), true, true, errFailed)
			time.Sleep(time.Second)
		}
		if b.Open() {
			t.Fatal("repeats opened it")
		}
	})
}

func TestNothingButFailuresSlowsTheIntakeUntilOneSuccess(t *testing.T) {
	withBreaker(t, BreakerConfig{}, func(t *testing.T, b *Breaker) {
		for range 1_000_000 { // a busy minute must not hide what follows
			b.Succeeded(false)
		}
		start := time.Now()
		for n := range 20 + 3*120 + 1 {
			if err := b.AwaitTurn(t.Context()); err != nil {
				t.Fatal(err)
			}
			b.Failed(strconv.Itoa(n), false, false, errFailed)
		}
		if took := time.Since(start); took != 90*time.Second || !errors.Is(b.Problem(), errFailed) {
			t.Fatalf("took %v, problem %v", took, b.Problem())
		}
		b.Succeeded(false)
		for range 1000 {
			if !b.takeTurn() {
				t.Fatal("it is still slow after a success")
			}
		}
	})
}

func TestTheAllowanceDoublesEachHour(t *testing.T) {
	withBreaker(t, BreakerConfig{}, func(t *testing.T, b *Breaker) {
		feed(b, 1)
		for minute := range 10 * 60 {
			if got, want := retriesLetThrough(b), 20<<min(minute/60, maxDoublings); got != want {
				t.Fatalf("minute %d: %d retries, want %d", minute, got, want)
			}
			time.Sleep(time.Minute)
		}
	})
}

func TestABreakerWithNothingToHoldBackCloses(t *testing.T) {
	withBreaker(t, BreakerConfig{}, func(t *testing.T, b *Breaker) {
		feed(b, 1)
		time.Sleep(forgetAfter + time.Second)
		if b.Open() || b.Problem() != nil {
			t.Fatal("it is still open")
		}
	})
}

func TestARatioOfOneNeverOpens(t *testing.T) {
	withBreaker(t, BreakerConfig{Ratio: 1}, func(t *testing.T, b *Breaker) {
		feed(b, 1)
		if b.Open() || b.Problem() != nil {
			t.Fatal("it opened")
		}
	})
}
