package ops

import (
	"context"
	"sync"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

// folders lists every folder of blobs.
func (s *System) folders(ctx context.Context) (all []databus.Folder, err error) {
	destinations, err := s.ledger.Destinations(ctx)
	for _, to := range destinations {
		folders, err := s.ledger.Folders(ctx, to)
		if err != nil {
			return nil, err
		}
		all = append(all, folders...)
	}
	return all, err
}

// scan passes each blob of the folders to visit, and calls done after each folder.
// It lists several at once, and makes one call at a time.
func (s *System) scan(ctx context.Context, folders []databus.Folder, visit func(databus.Folder, uuid.UUID, blobstore.Entry), done func()) error {
	var mu sync.Mutex
	listing, ctx := errgroup.WithContext(ctx)
	listing.SetLimit(parallel)
	for _, folder := range folders {
		listing.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			for entry, err := range s.Store().List(ctx, folder.Dir()) {
				if err != nil {
					return err
				}
				if _, message, ours := layout.ParseBlobKey(entry.Key); ours && !entry.IsDir {
					mu.Lock()
					visit(folder, message, entry)
					mu.Unlock()
				}
			}
			mu.Lock()
			defer mu.Unlock()
			done()
			return nil
		})
	}
	return listing.Wait()
}
