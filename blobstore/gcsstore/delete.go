package gcsstore

import (
	"context"
	"errors"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/parts"
)

// Delete makes a request for each key, since Google's client has no batches.
func (d *driver) Delete(ctx context.Context, keys []string, errs []error) {
	parts.DeleteSingly(keys, errs, parallel, func(key string) error {
		err := d.inTurn(ctx, nil, func() error { return d.object(key).Delete(ctx) })
		if err = d.classifyObject(ctx, err); !errors.Is(err, blobstore.ErrNotFound) {
			return err
		}
		return nil
	})
}
