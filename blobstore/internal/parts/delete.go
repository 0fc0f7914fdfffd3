package parts

import "golang.org/x/sync/errgroup"

const parallelDeletes = 4

// DeleteInBatches does the work of blobstore.Driver's Delete, a few batches at
// once. remove sets errs for single keys, or returns an error for all of them.
func DeleteInBatches(keys []string, errs []error, size int, remove func(keys []string, errs []error) error) {
	var group errgroup.Group
	group.SetLimit(parallelDeletes)
	for start := 0; start < len(keys); start += size {
		end := min(start+size, len(keys))
		group.Go(func() error {
			if err := remove(keys[start:end], errs[start:end]); err != nil {
				for i := start; i < end; i++ {
					errs[i] = err
				}
			}
			return nil
		})
	}
	_ = group.Wait()
}
