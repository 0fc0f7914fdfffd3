package s3store

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/claimbus/claimbus/blobstore"
)

func (d *driver) Link(ctx context.Context, key, disposition string, expires time.Time) (blobstore.Link, error) {
	provider := d.client.Options().Credentials
	if provider == nil || aws.IsCredentialsProvider(provider, aws.AnonymousCredentials{}) {
		return blobstore.Link{}, fmt.Errorf("%w: the S3 client has no credentials to sign with", blobstore.ErrNoLink)
	}
	credentials, err := provider.Retrieve(ctx)
	if err != nil {
		return blobstore.Link{}, d.classify(err)
	}
	if credentials.CanExpire && credentials.Expires.Before(expires) { // the URL ends with them
		expires = credentials.Expires
	}
	// A signature counts whole seconds from the start of the one that it is made in.
	lifetime := expires.Sub(time.Now().Truncate(time.Second)).Truncate(time.Second)
	if lifetime <= 0 {
		return blobstore.Link{}, fmt.Errorf("%w: the URL would have expired already", blobstore.ErrUnavailable)
	}
	signed, err := s3.NewPresignClient(d.client).PresignGetObject(ctx, &s3.GetObjectInput{
		Bucket: d.bucket, Key: d.name(key),
		ResponseContentDisposition: &disposition, ResponseContentType: new("application/octet-stream"),
	}, s3.WithPresignExpires(lifetime))
	if err != nil {
		return blobstore.Link{}, d.classify(err)
	}
	return blobstore.Link{URL: signed.URL, Expires: expires}, nil
}
