package azurestore

import (
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/claimbus/claimbus/blobstore"
)

func (d *driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		pages := d.container.NewListBlobsHierarchyPager("/", &container.ListBlobsHierarchyOptions{Prefix: new(d.prefix.Folder(dir))})
		for pages.More() {
			page, err := pages.NextPage(once(ctx))
			if err = classify(err); err == nil && page.Segment == nil {
				err = fmt.Errorf("%w: the server's answer holds no listing", blobstore.ErrUnavailable)
			}
			if err != nil {
				yield(blobstore.Entry{}, err)
				return
			}
			for _, folder := range page.Segment.BlobPrefixes {
				key, ok := d.prefix.Key(strings.TrimSuffix(value(folder.Name), "/"))
				if ok && !yield(blobstore.Entry{Key: key, IsDir: true}, nil) {
					return
				}
			}
			for _, item := range page.Segment.BlobItems {
				key, ok := d.prefix.Key(value(item.Name))
				properties := value(item.Properties)
				if ok && !yield(blobstore.Entry{Key: key, Size: value(properties.ContentLength), Modified: value(properties.LastModified)}, nil) {
					return
				}
			}
		}
	}
}
