package s3store

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/claimbus/claimbus/internal/awsconf"
)

func (d *driver) AbortUploads(ctx context.Context, idleSince time.Time, dryRun bool) (int, error) {
	count := 0
	// MinIO finds nothing under a prefix, so the whole bucket is listed.
	pages := s3.NewListMultipartUploadsPaginator(d.client, &s3.ListMultipartUploadsInput{Bucket: d.bucket})
	var position pagePosition
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err == nil {
			err = position.advance(page.IsTruncated, page.NextKeyMarker, page.NextUploadIdMarker)
		}
		if err != nil {
			return count, d.classify(err)
		}
		for _, upload := range page.Uploads {
			if _, ours := d.prefix.Key(aws.ToString(upload.Key)); !ours {
				continue
			}
			idle, err := d.idle(ctx, upload, idleSince)
			if idle && !dryRun {
				err = d.abort(ctx, upload.Key, upload.UploadId)
			}
			switch {
			case awsconf.Code(err) == "NoSuchUpload": // finished, or another janitor was first
			case err != nil:
				return count, d.classify(err)
			case idle:
				count++
			}
		}
	}
	return count, nil
}

// idle reports whether an upload began, and got its last part, before since.
// SeaweedFS gives no start, so there an upload with no part yet is never idle.
func (d *driver) idle(ctx context.Context, upload types.MultipartUpload, since time.Time) (bool, error) {
	latest := aws.ToTime(upload.Initiated)
	pages := s3.NewListPartsPaginator(d.client, &s3.ListPartsInput{Bucket: d.bucket, Key: upload.Key, UploadId: upload.UploadId})
	var position pagePosition
	for pages.HasMorePages() && latest.Before(since) {
		page, err := pages.NextPage(ctx)
		if err == nil {
			err = position.advance(page.IsTruncated, page.NextPartNumberMarker)
		}
		if err != nil {
			return false, err
		}
		for _, part := range page.Parts {
			if modified := aws.ToTime(part.LastModified); modified.After(latest) {
				latest = modified
			}
		}
	}
	return !latest.IsZero() && latest.Before(since), nil
}

func (d *driver) abort(ctx context.Context, name, id *string) error {
	_, err := d.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: d.bucket, Key: name, UploadId: id})
	return err
}
