package gcsstore

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/parts"
)

func (d *driver) Copy(ctx context.Context, dst, src string) error {
	return d.Import(ctx, dst, d, src)
}

func (d *driver) Import(ctx context.Context, dst string, from blobstore.Driver, name string) error {
	// On another server, a bucket of the same name is another bucket.
	source, ok := from.(*driver)
	if !ok || source.endpoint != d.endpoint {
		return errors.ErrUnsupported
	}
	// The service makes a large copy in steps, and commits it with the last.
	copier := d.object(dst).CopierFrom(source.object(name))
	copier.DestinationKMSKeyName = d.kmsKey
	// Metadata that is given replaces all of the source's, such as a
	// Content-Encoding that would have a browser change the bytes.
	copier.ContentType = octetStream
	err := d.inTurn(ctx, nil, func() error {
		_, err := copier.Run(ctx)
		return err
	})
	switch status(err) {
	case http.StatusForbidden, http.StatusNotImplemented:
		// The source's own credentials may read what these may not.
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, d.classify(err))
	case http.StatusNotFound:
		return d.copyMissed(ctx, source, name)
	}
	return d.classify(err)
}

// copyMissed finds what a copy's 404 was about.
func (d *driver) copyMissed(ctx context.Context, source *driver, name string) error {
	if err := d.findBucket(ctx); err != nil {
		return err
	}
	if _, err := source.object(name).Attrs(ctx); err != nil {
		return source.classifyObject(ctx, err)
	}
	return parts.ErrOverwritten
}
