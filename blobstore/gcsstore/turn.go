package gcsstore

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/claimbus/claimbus/internal/pause"
	"github.com/claimbus/claimbus/internal/retry"
)

// writeInterval is how often the service lets one name be written or deleted.
const writeInterval = time.Second

// inTurn makes a write, and waits for its turn while the service answers 429.
// The Store's own retries are too quick for that. After each refusal, it stops if
// done, which may be nil, finds that nothing is left to do.
func (d *driver) inTurn(ctx context.Context, done func(context.Context) bool, write func() error) error {
	began := time.Now()
	for {
		err := write()
		switch {
		case status(err) != http.StatusTooManyRequests:
			return err
		case done != nil && done(ctx):
			return nil
		case time.Since(began) > d.timeout:
			return retry.Final(d.classify(err))
		}
		if err := pause.For(ctx, writeInterval+rand.N(writeInterval/2)); err != nil {
			return err
		}
	}
}

// overtaken returns inTurn's done for a put. Every instance of an endpoint writes
// the same marks and holds, and at one a second a hundred would wait for minutes.
//
// But if another write has been committed while this put waited, the two were
// concurrent, and the outcome is as if this one had come just before it. And an
// empty object that has just been written need not be written again.
func (d *driver) overtaken(key string, empty bool) func(context.Context) bool {
	var first int64 // the generation at the first refusal
	return func(ctx context.Context) bool {
		current, err := d.object(key).Attrs(ctx)
		if err != nil {
			return false
		}
		if first == 0 {
			first = current.Generation
		}
		return current.Generation != first || empty && current.Size == 0 && time.Since(current.Created) < time.Minute
	}
}
