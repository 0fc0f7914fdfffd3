package gcsstore

import (
	"context"
	"errors"
	"iter"
	"strings"

	"cloud.google.com/go/storage"
	"google.golang.org/api/iterator"

	"github.com/claimbus/claimbus/blobstore"
)

func (d *driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return d.ListPrefix(ctx, dir, "")
}

func (d *driver) ListPrefix(ctx context.Context, dir, prefix string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		query := &storage.Query{Prefix: d.prefix.Folder(dir) + prefix, Delimiter: "/", Projection: storage.ProjectionNoACL}
		// Created is when the content was written. Updated also moves with the metadata.
		_ = query.SetAttrSelection([]string{"Name", "Size", "Created"}) // fails only for an unknown name
		objects := d.bucket.Objects(ctx, query)
		for {
			object, err := objects.Next()
			if errors.Is(err, iterator.Done) {
				return
			}
			if err != nil {
				yield(blobstore.Entry{}, d.classify(err))
				return
			}
			if entry, ours := d.entry(object); ours && !yield(entry, nil) {
				return
			}
		}
	}
}

func (d *driver) entry(object *storage.ObjectAttrs) (blobstore.Entry, bool) {
	if object.Prefix != "" {
		key, ours := d.prefix.Key(strings.TrimSuffix(object.Prefix, "/"))
		return blobstore.Entry{Key: key, IsDir: true}, ours
	}
	key, ours := d.prefix.Key(object.Name)
	return blobstore.Entry{Key: key, Size: object.Size, Modified: object.Created}, ours
}
