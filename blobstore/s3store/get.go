package s3store

import (
	"context"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/claimbus/claimbus/blobstore/internal/parts"
	"github.com/claimbus/claimbus/internal/awsconf"
)

// parallelRanges is more than memory allows, since each waits a round trip for few bytes.
const parallelRanges = 32

func (d *driver) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	return parts.Get(ctx, d.fetch(key), offset, parallelRanges)
}

func (d *driver) fetch(key string) parts.Fetch {
	return func(ctx context.Context, offset, length int64) (parts.Range, error) {
		out, err := d.client.GetObject(ctx, &s3.GetObjectInput{
			Bucket: d.bucket, Key: d.name(key), Range: new(parts.RangeHeader(offset, length)),
		})
		switch {
		case err == nil:
			return parts.HTTPRange(out.Body, offset, out.ContentLength, out.ContentRange, out.ETag)
		case awsconf.Status(err) == http.StatusRequestedRangeNotSatisfiable:
			return parts.Range{}, nil
		}
		return parts.Range{}, d.classifyRead(err)
	}
}
