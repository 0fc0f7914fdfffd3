package parts

import (
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/internal/fault"
)

// DeleteSingly does the work of blobstore.Driver's Delete, for a service that
// takes one key at a time. Once as many in a row as run at once have found it
// unavailable, the rest fail untried, and do not each wait for a timeout.
func DeleteSingly(keys []string, errs []error, parallel int, remove func(key string) error) {
	var group errgroup.Group
	group.SetLimit(parallel)
	var inARow atomic.Int64
	var outage atomic.Pointer[error]
	for i, key := range keys {
		group.Go(func() error {
			if err := outage.Load(); err != nil {
				errs[i] = *err
				return nil
			}
			err := remove(key)
			errs[i] = err
			if !errors.Is(err, fault.ErrUnavailable) {
				inARow.Store(0)
			} else if inARow.Add(1) >= int64(parallel) {
				outage.Store(&err)
			}
			return nil
		})
	}
	_ = group.Wait()
}
