package staged

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sync/errgroup"
)

// Each removal is a round trip, so a long list is shared among connections.
const (
	deleteBatch   = 128
	deleteWorkers = 4
)

// Delete implements [blobstore.Driver].
func (d *Driver) Delete(ctx context.Context, keys []string, errs []error) {
	// The first failure of a connection cancels the rest, which would each wait
	// out the same silent server.
	workers, live := errgroup.WithContext(ctx)
	workers.SetLimit(deleteWorkers)
	finished := make([]bool, (len(keys)+deleteBatch-1)/deleteBatch)
	for batch := range finished {
		start, end := batch*deleteBatch, min((batch+1)*deleteBatch, len(keys))
		workers.Go(func() error {
			err := d.with(live, ServerPace, func(conn Conn) error { return remove(ctx, conn, keys[start:end], errs[start:end]) })
			finished[batch] = err == nil
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		for i := range keys {
			if !finished[i/deleteBatch] {
				errs[i] = err
			}
		}
	}
}

// remove returns an error if the whole batch is in doubt.
func remove(ctx context.Context, conn Conn, keys []string, errs []error) error {
	dirs, allRemoved := map[string]bool{}, true
	for i, key := range keys {
		dirs[parent(key)] = true
		err := conn.Remove(key)
		if !errors.Is(err, fs.ErrNotExist) {
			errs[i] = classify(ctx, err)
		}
		allRemoved = allRemoved && err == nil
	}
	if !allRemoved {
		if err := checkPresent(conn); err != nil {
			return err
		}
	}
	for dir := range dirs {
		pruneDirs(conn, dir)
	}
	return nil
}
