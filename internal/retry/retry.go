// Package retry repeats a call to a store through a blip of a second or two.
// Longer outages are for the caller to wait out.
//
// Calls nest: a put is repeated whole where it can be, and the parts of a large
// one are repeated one by one. One failure must still be retried in one layer
// only, or the tries would multiply. So [Do] marks an error that it has given up
// on, and every Do around it passes that error on at once.
package retry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/pause"
)

// MaxTries is how often [Do] calls at most.
const MaxTries = 5

const (
	firstPause   = 100 * time.Millisecond
	longestPause = time.Second
)

// exhausted is an error that has had its tries.
type exhausted struct{ error }

func (e exhausted) Unwrap() error { return e.error }

// Do calls try while it fails with fault.ErrUnavailable and says that it can be
// called again.
func Do(ctx context.Context, try func() (again bool, err error)) error {
	pauses := pause.Backoff(firstPause, longestPause)
	for tries := 1; ; tries++ {
		again, err := try()
		_, alreadyRetried := errors.AsType[exhausted](err)
		if !again || alreadyRetried || !errors.Is(err, fault.ErrUnavailable) {
			return err
		}
		if tries == MaxTries {
			return exhausted{err}
		}
		if ended := pause.For(ctx, pauses.NextBackOff()); ended != nil {
			return fmt.Errorf("%w: %w", ended, err)
		}
	}
}
