package s3store

import (
	"context"
	"errors"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/claimbus/claimbus/blobstore"
)

func (d *driver) Import(ctx context.Context, dst string, from blobstore.Driver, name string) error {
	// On another server, a bucket of the same name is another bucket.
	other, ok := from.(*driver)
	if !ok || aws.ToString(other.client.Options().BaseEndpoint) != aws.ToString(d.client.Options().BaseEndpoint) {
		return errors.ErrUnsupported
	}
	return d.copyFrom(ctx, dst, other, name)
}
