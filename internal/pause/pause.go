// Package pause waits without outliving a context.
package pause

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"
)

// For waits for d. It returns the context's error if that ends first.
func For(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// ForTurn waits for a limiter, which may be nil. Unlike with limiter.Wait, its
// error is always the context's.
func ForTurn(ctx context.Context, limiter *rate.Limiter) error {
	if limiter == nil {
		return nil
	}
	turn := limiter.Reserve()
	if turn.Delay() == 0 {
		return nil
	}
	err := For(ctx, turn.Delay())
	if err != nil {
		turn.Cancel()
	}
	return err
}

// Backoff yields pauses that double from first to longest, with jitter.
func Backoff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     first,
		MaxInterval:         longest,
		Multiplier:          2,
		RandomizationFactor: 0.3,
	}
}
