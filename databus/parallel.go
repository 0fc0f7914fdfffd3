package databus

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// parallelBlobs is how many of one message's blobs move at once.
const parallelBlobs = 8

// sideBySide runs work for each index below count, until one fails.
func sideBySide(ctx context.Context, count int, work func(ctx context.Context, i int) error) error {
	switch count {
	case 0:
		return nil
	case 1:
		return work(ctx, 0)
	}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs)
	for i := range count {
		if running.Err() != nil {
			break
		}
		group.Go(func() error { return work(running, i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// inProperty says where err, unless it is nil, happened.
func inProperty(path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("property %.200q: %w", path, err)
}
