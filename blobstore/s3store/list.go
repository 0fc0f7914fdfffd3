package s3store

import (
	"context"
	"iter"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
)

func (d *driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return d.ListPrefix(ctx, dir, "")
}

func (d *driver) ListPrefix(ctx context.Context, dir, prefix string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		pages := s3.NewListObjectsV2Paginator(d.client, &s3.ListObjectsV2Input{
			Bucket: d.bucket, Prefix: new(d.prefix.Folder(dir) + prefix), Delimiter: new("/"),
			EncodingType: types.EncodingTypeUrl, // somebody else's key may hold what XML cannot
		})
		var position pagePosition
		for pages.HasMorePages() {
			page, err := pages.NextPage(ctx)
			if err == nil {
				err = position.advance(page.IsTruncated, page.NextContinuationToken)
			}
			if err == nil && keepsEmptyFolders(page) {
				err = d.dropEmptyFolders(ctx, page)
			}
			if err != nil {
				yield(blobstore.Entry{}, d.classify(err))
				return
			}
			for _, entry := range d.entries(page) {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// pagePosition is where a listing goes on. The SDK's paginators end in silence,
// or go round for ever, if a page does not say.
type pagePosition string

func (p *pagePosition) advance(truncated *bool, marker ...*string) error {
	var next pagePosition
	for _, part := range marker {
		next += pagePosition(aws.ToString(part))
	}
	if truncated == nil || *truncated && (next == "" || next == *p) {
		return errCutShort
	}
	*p = next
	return nil
}

func (d *driver) entries(page *s3.ListObjectsV2Output) []blobstore.Entry {
	entries := make([]blobstore.Entry, 0, len(page.CommonPrefixes)+len(page.Contents))
	add := func(name string, entry blobstore.Entry) {
		name = decode(page, name)
		if entry.IsDir {
			name = strings.TrimSuffix(name, "/")
		}
		if key, ok := d.prefix.Key(name); ok {
			entry.Key = key
			entries = append(entries, entry)
		}
	}
	for _, folder := range page.CommonPrefixes {
		add(aws.ToString(folder.Prefix), blobstore.Entry{IsDir: true})
	}
	for _, object := range page.Contents {
		add(aws.ToString(object.Key), blobstore.Entry{Size: aws.ToInt64(object.Size), Modified: aws.ToTime(object.LastModified)})
	}
	return entries
}

func decode(page *s3.ListObjectsV2Output, name string) string {
	if page.EncodingType == types.EncodingTypeUrl {
		name, _ = url.QueryUnescape(name) // "" if malformed, which is no key
	}
	return name
}

// keepsEmptyFolders reports whether page is from SeaweedFS, which goes on
// listing a folder for a while after its last key has gone.
func keepsEmptyFolders(page *s3.ListObjectsV2Output) bool {
	response, ok := awsmiddleware.GetRawResponse(page.ResultMetadata).(*smithyhttp.Response)
	return ok && strings.HasPrefix(response.Header.Get("Server"), "SeaweedFS")
}

func (d *driver) dropEmptyFolders(ctx context.Context, page *s3.ListObjectsV2Output) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i, folder := range page.CommonPrefixes {
		group.Go(func() error {
			empty, err := d.certainlyEmpty(ctx, decode(page, aws.ToString(folder.Prefix)))
			if empty {
				page.CommonPrefixes[i].Prefix = nil
			}
			return err
		})
	}
	return group.Wait()
}

// certainlyEmpty descends a level at a time: asked for one key at any depth,
// SeaweedFS can miss one that lies behind empty folders.
func (d *driver) certainlyEmpty(ctx context.Context, folder string) (bool, error) {
	page, err := d.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{
		Bucket: d.bucket, Prefix: &folder, Delimiter: new("/"), MaxKeys: new(int32(100)),
	})
	if err != nil || len(page.Contents) > 0 || page.IsTruncated == nil || *page.IsTruncated {
		return false, err
	}
	for _, inner := range page.CommonPrefixes {
		if empty, err := d.certainlyEmpty(ctx, aws.ToString(inner.Prefix)); !empty {
			return false, err
		}
	}
	return true, nil
}
