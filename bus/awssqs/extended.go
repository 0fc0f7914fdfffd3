package awssqs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/awsconf"
)

// The Extended Client's names, current and then legacy.
var (
	pointerClasses = []string{"software.amazon.payloadoffloading.PayloadS3Pointer", "com.amazon.sqs.javamessaging.MessageS3Pointer"}
	sizeAttributes = []string{"ExtendedPayloadSize", "SQSLargePayloadSize"}
)

type pointer struct {
	Bucket string `json:"s3BucketName"`
	Key    string `json:"s3Key"`
}

// parsePointer reads a pointer that names its class. The size attribute makes
// one of any other class too, and of the bare object that early clients wrote.
func parsePointer(e *transport.Envelope) (p pointer, ok bool) {
	const longest = 16 << 10 // a key has 1,024 bytes at most, each escaped in 6
	if len(e.Body) > longest || !bytes.Contains(e.Body, []byte("s3BucketName")) && !bytes.Contains(e.Body, []byte("S3Pointer")) {
		return p, false
	}
	var class string
	err := json.Unmarshal(e.Body, &[2]any{&class, &p})
	if err == nil && slices.Contains(pointerClasses, class) {
		return p, true
	}
	if err != nil {
		err = json.Unmarshal(e.Body, &p)
	}
	marked := slices.ContainsFunc(sizeAttributes, func(name string) bool { return e.Headers[name] != "" })
	return p, err == nil && marked && p.Bucket != ""
}

// Resolve implements [transport.Resolver] for the Extended Client's pointers.
func (t *Transport) Resolve(ctx context.Context, e *transport.Envelope, maxSize int64) ([]byte, error) {
	p, ok := parsePointer(e)
	switch {
	case !ok:
		return e.Body, nil
	case t.bucket == "":
		return nil, fmt.Errorf("sqs: the message is an Extended Client pointer into bucket %.70q: add extended=BUCKET to the URL", p.Bucket)
	case p.Bucket != t.bucket:
		return nil, fmt.Errorf("sqs: the message points into bucket %.70q, and only %q is allowed", p.Bucket, t.bucket)
	case !isPlainKey(p.Key):
		return nil, fmt.Errorf("sqs: the message points to the invalid key %.200q", p.Key)
	}
	body, err := t.download(ctx, p.Key, maxSize)
	if err != nil {
		return nil, fmt.Errorf("sqs: read %.200q in bucket %q: %w", p.Key, t.bucket, err)
	}
	for _, name := range sizeAttributes {
		if sent, err := strconv.Atoi(e.Headers[name]); err == nil && sent != len(body) {
			return nil, fmt.Errorf("sqs: %.200q in bucket %q has %d bytes, and %d were sent", p.Key, t.bucket, len(body), sent)
		}
	}
	return body, nil
}

// isPlainKey refuses "..", by which a server that cleans paths would be led out
// of the bucket.
func isPlainKey(key string) bool {
	return key != "" && !slices.Contains(strings.Split(key, "/"), "..")
}

func (t *Transport) download(ctx context.Context, key string, maxSize int64) ([]byte, error) {
	var out *s3.GetObjectOutput
	err := t.inBucket(func(inRegion func(*s3.Options)) (err error) {
		out, err = t.clients.S3.GetObject(ctx, &s3.GetObjectInput{Bucket: &t.bucket, Key: &key}, inRegion)
		return err
	})
	if awsconf.Code(err) == "NoSuchKey" {
		return nil, fmt.Errorf("%w: %w", blobstore.ErrNotFound, err)
	} else if err != nil {
		return nil, awsconf.Classify(err)
	}
	defer out.Body.Close()
	size := aws.ToInt64(out.ContentLength)
	if size > maxSize {
		return nil, fmt.Errorf("%w: %d bytes, and the limit is %d", transport.ErrTooLarge, size, maxSize)
	}
	var body bytes.Buffer
	body.Grow(int(max(size, 0)) + bytes.MinRead)
	if _, err := body.ReadFrom(io.LimitReader(out.Body, min(maxSize, math.MaxInt64-1)+1)); err != nil {
		return nil, fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
	}
	if int64(body.Len()) > maxSize {
		return nil, fmt.Errorf("%w: the limit is %d bytes", transport.ErrTooLarge, maxSize)
	}
	return body.Bytes(), nil
}

// inBucket makes a request to the bucket. That may be in another region than the
// queues, which S3 names when it refuses the first request.
func (t *Transport) inBucket(request func(inRegion func(*s3.Options)) error) error {
	region := cmp.Or(aws.ToString(t.bucketRegion.Load()), t.clients.S3.Options().Region)
	inRegion := func(o *s3.Options) { o.Region = region }
	err := request(inRegion)
	refusal, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || refusal.Response == nil {
		return err
	}
	named := refusal.Response.Header.Get("X-Amz-Bucket-Region")
	if named == "" || named == region {
		return err
	}
	region = named
	t.bucketRegion.Store(&named)
	return request(inRegion)
}
