// Package janitor deletes from a blob store what no message needs any more. It
// decides by key names and marks, so it needs no encryption key and no broker,
// and any number of janitors may run at once.
//
// [PlanErase] and [Erase] delete named messages now, whoever needs them.
package janitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	// DefaultGrace is the default of [Config.Grace].
	DefaultGrace = time.Hour
	// CounterIdle is how long a counter stays after its last write. A message
	// that waits for longer falls back on the attempts in its headers.
	CounterIdle = 30 * 24 * time.Hour
	// UploadIdle is how long an unfinished upload may show no progress.
	UploadIdle = 24 * time.Hour
)

// Config sets up a sweep. The zero value is safe.
type Config struct {
	// Grace is added to every lifetime. It must cover the difference between
	// machines' clocks, and the longest that a process is frozen or cut off from
	// the store. The default is 1 hour.
	Grace time.Duration
	// MaxAge, if set, deletes every blob, letter and counter that is older, even
	// if a message still needs it. A blob's age counts from the end of the hour
	// in which its message was due.
	MaxAge time.Duration
	// DryRun reports what would go, and writes nothing.
	DryRun bool
	// Now replaces the clock. A time in the future deletes what is still needed,
	// unless DryRun is set.
	Now time.Time
}

type sweep struct {
	Config
	store  *blobstore.Store
	ledger *ledger.Ledger
	report Report
	errs   []error
}

// Sweep makes one pass over the store. A failure skips the destination that it
// concerns, and the rest goes on: the report is valid with an error too.
func Sweep(ctx context.Context, store *blobstore.Store, config Config) (Report, error) {
	switch {
	case store == nil:
		return Report{}, errors.New("the janitor needs a store")
	case config.Grace < 0 || config.MaxAge < 0:
		return Report{}, fmt.Errorf("the Grace is %v and the MaxAge %v, and neither may be negative", config.Grace, config.MaxAge)
	}
	began := time.Now()
	config.Grace = cmp.Or(config.Grace, DefaultGrace)
	config.Now = cmp.Or(config.Now, began).UTC()
	s := &sweep{Config: config, store: store, ledger: ledger.New(store, nil)}
	s.report = Report{DryRun: s.DryRun, Started: s.Now, Holders: []Holder{}, Errors: []string{}}

	for _, step := range []func(context.Context) error{s.destinations, s.deadLetters, s.archive, s.counters, s.records, s.uploads} {
		if ctx.Err() == nil {
			s.fail(ctx, step(ctx))
		}
	}
	s.report.Finished = s.Now.Add(time.Since(began))
	if !s.DryRun && ctx.Err() == nil {
		s.fail(ctx, s.ledger.SetLastSweep(ctx, s.report.record()))
	}
	return s.report, errors.Join(append(s.errs, ctx.Err())...)
}

// fail reports an error, unless it only says that the sweep was stopped.
func (s *sweep) fail(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		s.errs = append(s.errs, err)
		s.report.Errors = append(s.report.Errors, err.Error())
	}
}

// overAge reports whether MaxAge dooms what dates from t.
func (s *sweep) overAge(t time.Time) bool { return s.MaxAge > 0 && s.older(t, s.MaxAge) }

// older is false for a time that the store did not give.
func (s *sweep) older(t time.Time, age time.Duration) bool { return !t.IsZero() && s.Now.Sub(t) > age }
