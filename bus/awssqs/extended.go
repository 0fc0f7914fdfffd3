package awssqs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/awsconf"
)

// The Extended Client's names, current and then legacy.
var (
	pointerClasses = []string{"software.amazon.payloadoffloading.PayloadS3Pointer", "com.amazon.sqs.javamessaging.MessageS3Pointer"}
	sizeAttributes = []string{"ExtendedPayloadSize", "SQSLargePayloadSize"}
)

// maxPointerSize covers a pointer that offload writes, with its attributes.
const maxPointerSize = 512

type pointer struct {
	Bucket string `json:"s3BucketName"`
	Key    string `json:"s3Key"`
}

// parsePointer goes by the body alone, which a retry never changes.
func parsePointer(body []byte) (p pointer, ok bool) {
	const longest = 16 << 10 // a key has 1,024 bytes at most, each escaped in 6
	if len(body) > longest || !bytes.Contains(body, []byte("S3Pointer")) {
		return p, false
	}
	var class string
	err := json.Unmarshal(body, &[2]any{&class, &p})
	return p, err == nil && slices.Contains(pointerClasses, class)
}

// Resolve implements [transport.Resolver] for the Extended Client's pointers.
func (t *Transport) Resolve(ctx context.Context, e *transport.Envelope, maxSize int64) ([]byte, error) {
	p, ok := parsePointer(e.Body)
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
	out, err := t.clients.S3.GetObject(ctx, &s3.GetObjectInput{Bucket: &t.bucket, Key: &key})
	if err != nil {
		return nil, bucketError(err)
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

func bucketError(err error) error {
	switch awsconf.Code(err) {
	case "NoSuchKey":
		return fmt.Errorf("%w: %w", blobstore.ErrNotFound, err)
	case "NoSuchBucket":
		return fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
	}
	return awsconf.Classify(err)
}

// onlyForClaimbus reports whether e is a retry or a replay, on a queue shared
// with the Extended Client, of a message that this client's format cannot hold.
func onlyForClaimbus(e *transport.Envelope) bool {
	_, encoded := e.Headers[databus.FormatHeader]
	state := wire.Read(e.Headers)
	return encoded || state.Attempt+state.Generation > 0 && !utf8.Valid(e.Body)
}

// offload stores e's body as the Extended Client does, and returns the message
// that points to it. Each send has its own object, because that client deletes
// the object when it acknowledges.
func (t *Transport) offload(ctx context.Context, e transport.Envelope) (_ transport.Envelope, key string, err error) {
	if !utf8.Valid(e.Body) {
		return e, "", errors.New("sqs: the Extended Client reads UTF-8 text only, and the body is not")
	}
	key = uuid.NewString()
	if _, err := t.clients.S3.PutObject(ctx, &s3.PutObjectInput{Bucket: &t.bucket, Key: &key, Body: bytes.NewReader(e.Body)}); err != nil {
		return e, "", fmt.Errorf("sqs: store the body in bucket %q: %w", t.bucket, bucketError(err))
	}
	headers := map[string]string{}
	maps.Copy(headers, e.Headers)
	// Some readers know only the current attribute, and some only the legacy one.
	for _, name := range sizeAttributes {
		headers[name] = strconv.Itoa(len(e.Body))
	}
	e.Headers = headers
	e.Body, err = json.Marshal([2]any{pointerClasses[0], pointer{Bucket: t.bucket, Key: key}})
	return e, key, err
}

// discardObject removes the body of a message that certainly was not accepted.
// If that fails, the bucket's lifecycle rule is left to do it.
func (t *Transport) discardObject(ctx context.Context, e *entry) {
	if e.object != "" && !errors.Is(e.err, transport.ErrOutcomeUnknown) {
		_, _ = t.clients.S3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &t.bucket, Key: &e.object})
	}
}
