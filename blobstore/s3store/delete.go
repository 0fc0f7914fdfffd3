package s3store

import (
	"context"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore/internal/parts"
	"github.com/claimbus/claimbus/internal/awsconf"
)

const deleteBatch = 1000

// contentMD5 replaces the SDK's CRC32 with the checksum that every server takes.
var contentMD5 = s3.WithAPIOptions(smithyhttp.AddContentChecksumMiddleware, func(stack *middleware.Stack) error {
	_, err := stack.Finalize.Remove("AWSChecksum:ComputeInputPayloadChecksum")
	return err
})

func (d *driver) Delete(ctx context.Context, keys []string, errs []error) {
	parts.DeleteInBatches(keys, errs, deleteBatch, func(keys []string, errs []error) error {
		objects := make([]types.ObjectIdentifier, len(keys))
		for i, key := range keys {
			objects[i].Key = d.name(key)
		}
		out, err := d.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{
			Bucket: d.bucket, Delete: &types.Delete{Objects: objects, Quiet: new(true)},
		}, contentMD5)
		switch {
		case notImplemented(err):
			d.deleteSingly(ctx, keys, errs)
			return nil
		case err != nil:
			return d.classify(err)
		}
		return d.assignFailures(out.Errors, keys, errs)
	})
}

// deleteSingly is for a server that deletes no batches, such as Google's.
func (d *driver) deleteSingly(ctx context.Context, keys []string, errs []error) {
	var group errgroup.Group
	group.SetLimit(parallel)
	for i, key := range keys {
		group.Go(func() error {
			_, err := d.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: d.bucket, Key: d.name(key)})
			if awsconf.Code(err) != "NoSuchKey" {
				errs[i] = d.classify(err)
			}
			return nil
		})
	}
	_ = group.Wait()
}

// assignFailures sets errs for the keys that failed inside a successful answer.
func (d *driver) assignFailures(failures []types.Error, keys []string, errs []error) error {
	for _, failure := range failures {
		if aws.ToString(failure.Code) == "NoSuchKey" {
			continue
		}
		err := d.classify(&smithy.GenericAPIError{Code: aws.ToString(failure.Code), Message: aws.ToString(failure.Message)})
		failed, _ := d.prefix.Key(aws.ToString(failure.Key))
		found := false
		for i, key := range keys {
			if key == failed {
				errs[i] = err
				found = true
			}
		}
		if !found {
			return fmt.Errorf("the server did not say which key failed: %w", err)
		}
	}
	return nil
}
