package retry_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/retry"
)

func TestTriesDoNotMultiply(t *testing.T) {
	for _, innerRepeats := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			err := retry.Do(t.Context(), func() (bool, error) {
				return true, fmt.Errorf("put: %w", retry.Do(t.Context(), func() (bool, error) {
					calls++
					return innerRepeats, fault.ErrUnavailable
				}))
			})
			if calls != retry.MaxTries || !errors.Is(err, fault.ErrUnavailable) || err.Error() != "put: unavailable" {
				t.Errorf("%d calls ended in %q", calls, err)
			}
		})
	}
}
