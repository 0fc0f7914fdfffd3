package s3store

import (
	"context"
	"io"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/claimbus/claimbus/blobstore/internal/parts"
)

const parallel = 16

var limits = parts.Limits{MinPart: 5 << 20, MaxPart: 5 << 30, MaxParts: 10_000, Whole: 8 << 20, Parallel: parallel}

// unsignedPayload spares a SHA-256 pass over plain HTTP, as the SDK does over TLS.
var unsignedPayload = s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)

func (d *driver) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	return parts.Put(ctx, d.newUpload(key), d.partLimits(), r, size)
}

// Services that are known by their addresses.
const (
	cloudflareR2 = ".r2.cloudflarestorage.com"
	google       = "storage.googleapis.com"
)

func (d *driver) isAt(service string) bool {
	return strings.Contains(aws.ToString(d.client.Options().BaseEndpoint), service)
}

// Hedges leaves out the puts of services that take one write a second to a key.
func (d *driver) Hedges() (gets, puts bool) { return true, !d.isAt(cloudflareR2) && !d.isAt(google) }

// partLimits allows for R2, which refuses unequal parts only when they have all
// been sent. That is too late for a stream.
func (d *driver) partLimits() parts.Limits {
	own := limits
	own.EqualParts = d.isAt(cloudflareR2)
	return own
}

// upload is one put.
type upload struct {
	*driver
	key *string
	id  *string

	mu    sync.Mutex
	etags map[int]*string
}

func (d *driver) newUpload(key string) *upload { return &upload{driver: d, key: d.name(key)} }

func (u *upload) Whole(ctx context.Context, body *io.SectionReader) error {
	out, err := retryMinIODenial(func() (*s3.PutObjectOutput, error) {
		return u.client.PutObject(ctx, &s3.PutObjectInput{
			Bucket: u.bucket, Key: u.key, Body: io.NewSectionReader(body, 0, body.Size()), ContentLength: new(body.Size()),
			ServerSideEncryption: u.encryption, SSEKMSKeyId: u.kmsKeyID,
		}, unsignedPayload)
	})
	if err != nil {
		return u.classify(err)
	}
	return confirmed(out.ETag)
}

func (u *upload) Begin(ctx context.Context) error {
	out, err := u.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
		Bucket: u.bucket, Key: u.key, ServerSideEncryption: u.encryption, SSEKMSKeyId: u.kmsKeyID,
	})
	if err != nil {
		return u.classify(err)
	}
	u.id = out.UploadId
	u.etags = map[int]*string{}
	return confirmed(u.id)
}

func (u *upload) Part(ctx context.Context, index int, body *io.SectionReader) error {
	out, err := u.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: u.bucket, Key: u.key, UploadId: u.id, PartNumber: partNumber(index),
		Body: body, ContentLength: new(body.Size()),
	}, unsignedPayload)
	if err != nil {
		return u.classify(err)
	}
	return u.record(index, out.ETag)
}

func (u *upload) record(index int, etag *string) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.etags[index] = etag
	return confirmed(etag)
}

func (u *upload) Commit(ctx context.Context, count int) error {
	completed := make([]types.CompletedPart, count)
	for index := range completed {
		completed[index] = types.CompletedPart{PartNumber: partNumber(index), ETag: u.etags[index]}
	}
	out, err := retryMinIODenial(func() (*s3.CompleteMultipartUploadOutput, error) {
		return u.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
			Bucket: u.bucket, Key: u.key, UploadId: u.id, MultipartUpload: &types.CompletedMultipartUpload{Parts: completed},
		})
	})
	if err != nil {
		return u.classify(err)
	}
	return confirmed(out.ETag)
}

func (u *upload) Abort(ctx context.Context) { _ = u.abort(ctx, u.key, u.id) }

func partNumber(index int) *int32 { return new(int32(index + 1)) }

func confirmed(result *string) error {
	if aws.ToString(result) == "" {
		return errUnconfirmed
	}
	return nil
}
