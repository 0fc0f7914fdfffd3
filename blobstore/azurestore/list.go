package azurestore

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/claimbus/claimbus/blobstore"
)

// List follows the service's markers to the end. A page may be short or empty
// and still not be the last.
func (d *driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return d.ListPrefix(ctx, dir, "")
}

func (d *driver) ListPrefix(ctx context.Context, dir, prefix string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		ctx := once(ctx)
		empty := true
		pages := d.container.NewListBlobsHierarchyPager("/", &container.ListBlobsHierarchyOptions{Prefix: new(d.prefix.Folder(dir) + prefix)})
		for pages.More() {
			page, err := pages.NextPage(ctx)
			if err != nil {
				yield(blobstore.Entry{}, classify(err))
				return
			}
			entries, err := d.entries(page.Segment)
			if err != nil {
				yield(blobstore.Entry{}, err)
				return
			}
			for _, entry := range entries {
				empty = false
				if !yield(entry, nil) {
					return
				}
			}
		}
		if empty && dir != "" && prefix == "" {
			d.prune(ctx, dir)
		}
	}
}

func (d *driver) entries(page *container.BlobHierarchyListSegment) ([]blobstore.Entry, error) {
	if page == nil {
		return nil, fmt.Errorf("%w: the server's answer holds no listing", blobstore.ErrUnavailable)
	}
	var entries []blobstore.Entry
	for _, folder := range page.BlobPrefixes {
		if key, ok := d.prefix.Key(strings.TrimSuffix(value(folder.Name), "/")); ok {
			entries = append(entries, blobstore.Entry{Key: key, IsDir: true})
		}
	}
	for _, item := range page.BlobItems {
		key, ok := d.prefix.Key(value(item.Name))
		if !ok {
			continue
		}
		properties := value(item.Properties)
		if properties.LastModified == nil { // the janitor would take the blob for an old one
			return nil, fmt.Errorf("%w: the listing gives no time for %q", blobstore.ErrUnavailable, key)
		}
		entries = append(entries, blobstore.Entry{Key: key, Size: value(properties.ContentLength), Modified: *properties.LastModified})
	}
	return entries, nil
}
