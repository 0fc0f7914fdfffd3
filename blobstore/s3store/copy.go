package s3store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/claimbus/claimbus/blobstore/internal/parts"
	"github.com/claimbus/claimbus/internal/awsconf"
)

// copyLimits cut a copy into parts well before CopyObject's limit of 5 GB: that
// is faster, and no request is silent for long.
var copyLimits = parts.Limits{MinPart: 64 << 20, MaxPart: limits.MaxPart, MaxParts: limits.MaxParts, Whole: 64 << 20, Parallel: 8}

func (d *driver) Copy(ctx context.Context, dst, src string) error {
	return d.copyFrom(ctx, dst, d, src)
}

// copyFrom copies from a bucket on the same service.
func (d *driver) copyFrom(ctx context.Context, dst string, from *driver, src string) error {
	// HeadObject would not tell a missing key from a missing bucket.
	source, err := from.fetch(src)(ctx, 0, 1)
	if err != nil {
		return err
	}
	source.Discard()
	if from == d && dst == src {
		return nil
	}
	path := new(escapePath(*from.bucket + "/" + from.prefix.Name(src)))
	if source.Total <= copyLimits.Whole {
		var tags types.TaggingDirective
		if from != d { // another bucket's tags may match a lifecycle rule in this one
			tags = types.TaggingDirectiveReplace
		}
		return d.copyWhole(ctx, dst, path, tags)
	}
	u := d.newUpload(dst)
	return parts.PutRanges(ctx, u, copyLimits, source.Total, func(ctx context.Context, index int, offset, length int64) error {
		out, err := d.client.UploadPartCopy(ctx, &s3.UploadPartCopyInput{
			Bucket: d.bucket, Key: u.key, UploadId: u.id, PartNumber: partNumber(index),
			CopySource: path, CopySourceRange: new(parts.RangeHeader(offset, length)), CopySourceIfMatch: &source.Version,
		})
		switch {
		case awsconf.Code(err) == "PreconditionFailed":
			return parts.ErrOverwritten
		case err != nil:
			return d.copyError(err)
		case out.CopyPartResult == nil:
			return errUnconfirmed
		}
		return u.record(index, out.CopyPartResult.ETag)
	})
}

func (d *driver) copyWhole(ctx context.Context, dst string, source *string, tags types.TaggingDirective) error {
	out, err := retryMinIODenial(func() (*s3.CopyObjectOutput, error) {
		return d.client.CopyObject(ctx, &s3.CopyObjectInput{
			Bucket: d.bucket, Key: d.name(dst), CopySource: source,
			// As in a copy by parts. A Content-Encoding would have a browser change the bytes.
			MetadataDirective: types.MetadataDirectiveReplace, ContentType: new("application/octet-stream"), TaggingDirective: tags,
			ServerSideEncryption: d.encryption, SSEKMSKeyId: d.kmsKeyID,
		})
	})
	switch {
	case err != nil:
		return d.copyError(err)
	case out.CopyObjectResult == nil:
		return errUnconfirmed
	}
	return confirmed(out.CopyObjectResult.ETag)
}

// copyError has the Store stream a copy that the server will not make. A role that
// may read and write is still denied one if somebody, such as a malware scanner,
// has tagged the source.
func (d *driver) copyError(err error) error {
	if notImplemented(err) || awsconf.Code(err) == "AccessDenied" {
		return fmt.Errorf("%w: %w", errors.ErrUnsupported, err)
	}
	return d.classifyRead(err)
}

// escapePath also escapes "+", which S3 would read as a space.
func escapePath(path string) string {
	return strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(path))
}
