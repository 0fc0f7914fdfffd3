package s3store

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/parts"
	"github.com/claimbus/claimbus/internal/awsconf"
	"github.com/claimbus/claimbus/internal/fault"
)

// errUnconfirmed is a 200 without a result. S3 sends the status of a slow call
// before it knows the outcome, so that alone proves nothing.
var errUnconfirmed = fmt.Errorf("%w: the server's answer ended before it confirmed the write", blobstore.ErrUnavailable)

// retryMinIODenial repeats a request that creates an object while MinIO denies it.
// MinIO also says that when a delete takes away the emptied folder at the same
// moment. No other layer repeats a denial.
func retryMinIODenial[T any](request func() (T, error)) (T, error) {
	const tries = 4
	for try := 1; ; try++ {
		out, err := request()
		answer, ok := errors.AsType[*smithyhttp.ResponseError](err)
		if try == tries || !ok || awsconf.Code(err) != "AccessDenied" || !strings.HasPrefix(answer.Response.Header.Get("Server"), "MinIO") {
			return out, err
		}
	}
}

// errCutShort is a page that says neither that it is the last nor where the next is.
var errCutShort = fmt.Errorf("%w: the server's listing may be cut short", blobstore.ErrUnavailable)

// classifyRead is classify for a request that reads one key. Only S3's own word
// makes that key missing: a bare 404 may be a proxy's.
func (d *driver) classifyRead(err error) error {
	if awsconf.Code(err) == "NoSuchKey" {
		return fmt.Errorf("%w: %w", blobstore.ErrNotFound, err)
	}
	return d.classify(err)
}

// notImplemented reports whether a compatible server lacks a request.
func notImplemented(err error) bool {
	return awsconf.Code(err) == "NotImplemented" || awsconf.Status(err) == http.StatusNotImplemented
}

// classify gives an SDK error its kind.
func (d *driver) classify(err error) error {
	if err == nil {
		return nil
	}
	switch code := awsconf.Code(err); {
	case code == "NoSuchBucket":
		return fmt.Errorf("%w: the bucket %q does not exist: %w", blobstore.ErrUnavailable, *d.bucket, err)
	case code == "NoSuchUpload":
		return fmt.Errorf("%w: the server has dropped the upload: %w", parts.ErrStartOver, err)
	case code == "XMinioAdminBucketQuotaExceeded", code == "QuotaExceeded":
		return fmt.Errorf("%w: the bucket is full: %w", blobstore.ErrUnavailable, err)
	case code == "EntityTooLarge":
		return fmt.Errorf("%w: %w", fault.ErrTooLarge, err)
	case code == "AuthorizationHeaderMalformed", awsconf.Status(err) == http.StatusMovedPermanently:
		return fmt.Errorf("%w: check that the bucket is in the region %q: %w", blobstore.ErrDenied, d.client.Options().Region, err)
	case code == "NotFound":
		return fmt.Errorf("%w: the endpoint does not answer as S3 does: %w", blobstore.ErrUnavailable, err)
	}
	return awsconf.Classify(err)
}
