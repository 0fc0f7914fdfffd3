package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"golang.org/x/time/rate"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/pause"
)

// outcome is what became of one letter.
type outcome struct {
	letter     Letter
	err        error
	unreadable bool
}

func (o Options) action(kind ledger.ActionKind, selection string) ledger.Action {
	return ledger.Action{Kind: kind, By: o.By, Selection: cmp.Or(o.Note, selection)}
}

// change acts on letters, several at once, and records the action if there are any.
func (b *Box) change(ctx context.Context, action ledger.Action, letters iter.Seq2[Letter, error], o Options, act func(context.Context, Letter) error) (Result, error) {
	result := Result{DryRun: o.DryRun}
	if !(o.Rate >= 0) { // NaN is not
		return result, fmt.Errorf("the rate is %v, and must not be negative", o.Rate)
	}
	var first, stopped error
	var record *ledger.Recorder
	limiter := rate.NewLimiter(cmp.Or(rate.Limit(o.Rate), rate.Inf), 1)
	// Stopping ends the input, and not the work under way, so that all is counted.
	inputs := func(yield func(outcome, error) bool) {
		for letter, err := range letters {
			_, unreadable := errors.AsType[*UnreadableError](err)
			if !unreadable {
				stopped = cmp.Or(stopped, err, ctx.Err())
			}
			if stopped == nil && !unreadable && !o.DryRun {
				stopped = pause.For(ctx, limiter.Reserve().Delay())
			}
			if stopped == nil && !unreadable && !o.DryRun && record == nil {
				record = b.ledger.StartAction(ctx, action)
			}
			if stopped != nil || !yield(outcome{letter, err, unreadable}, nil) {
				return
			}
		}
	}
	work := func(ctx context.Context, next outcome) (outcome, error) {
		if !next.unreadable && !o.DryRun {
			next.err = act(ctx, next.letter)
		}
		return next, nil
	}

	var down outage
	for done := range inParallel(ctx, inputs, work) {
		switch {
		case done.unreadable:
			result.Unreadable++
		case errors.Is(done.err, blobstore.ErrNotFound):
			continue // somebody else was first
		case done.err != nil:
			result.Failed++
		default:
			result.Done++
		}
		if record != nil && !done.unreadable {
			record.Add(ctx, ledger.Subject{ID: cmp.Or(done.letter.ID, done.letter.Key), Queue: done.letter.Queue}, done.err)
		}
		first = cmp.Or(first, done.err)
		if down.lasts(done.err) {
			stopped = done.err
		}
		if o.Each != nil {
			o.Each(done.letter, done.err)
		}
	}
	if stopped == nil && first != nil {
		stopped = fmt.Errorf("%d letters failed and %d were unreadable; the first: %w", result.Failed, result.Unreadable, first)
	}
	if record != nil {
		if err := record.Finish(ctx, stopped); err != nil {
			result.Unrecorded = err.Error()
		}
	}
	return result, stopped
}
