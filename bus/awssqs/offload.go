package awssqs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/google/uuid"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/awsconf"
)

const (
	// maxPointerSize covers a pointer that offload writes, with its attributes.
	maxPointerSize = 512
	// maxForeignHeaders leaves attributes for the layout, the type and a pointer's
	// two sizes, so that whether a send works does not depend on its size.
	maxForeignHeaders = maxAttributes - 4
	// delaySlack covers a delay that is too short to ask SQS for.
	delaySlack = 2 * time.Second
)

// cameBack reports whether e is a retry or a replay.
func cameBack(e *transport.Envelope) bool {
	state := wire.Read(e.Headers)
	return state.Attempt+state.Generation > 0
}

// onlyForClaimbus reports whether e is a retry or a replay, on a queue shared
// with the Extended Client, of a message that this client's format cannot hold.
func onlyForClaimbus(e *transport.Envelope) bool {
	_, encoded := e.Headers[databus.FormatHeader]
	return encoded || cameBack(e) && !utf8.Valid(e.Body)
}

// forExtendedClient returns m as that client reads it, and the key of its body
// if that went to the bucket.
func (t *Transport) forExtendedClient(ctx context.Context, d *destination, m transport.Outgoing) (_ transport.Envelope, key string, err error) {
	e := m.Envelope
	if _, isPointer := parsePointer(&e); !isPointer {
		// They were copied from a message that was one.
		e.Headers = maps.Clone(e.Headers)
		maps.DeleteFunc(e.Headers, func(name, _ string) bool { return slices.Contains(sizeAttributes, name) })
	}
	if !cameBack(&e) { // refusing a retry would make a dead letter of it
		if err := checkForeign(d, &m); err != nil {
			return e, "", fmt.Errorf("sqs: the Extended Client reads %s, so %w: %w", d.Name, err, errors.ErrUnsupported)
		}
	}
	if isText(e.Body) && inlineSize(&e) <= d.Limit {
		return e, "", nil
	}
	return t.offload(ctx, e)
}

// checkForeign refuses what only a claimbus endpoint would honour.
func checkForeign(d *destination, m *transport.Outgoing) error {
	fifo, group := isFIFO(d.Name), m.Headers[transport.GroupHeader]
	// With no Delay, the bus leaves it to the receiver to wait until the message is due.
	leftToReceiver := m.Delay == 0 && time.Until(wire.Read(m.Headers).Due) > delaySlack
	switch {
	case leftToReceiver, fifo && m.Delay > 0:
		return errors.New("a message cannot be delayed, which a topic or a FIFO queue leaves to the receiver")
	case fifo && groupID(group) != group:
		return fmt.Errorf("the group %.140q must be up to 128 ASCII letters, digits and punctuation marks", group)
	}
	count := 0
	for name, value := range wire.UserHeaders(m.Headers) {
		if !isAttributeName(name) || !isAttributeValue(value) {
			return fmt.Errorf(`the header %.80q must be an attribute: a name of letters, digits, "-", "_" and ".", and text with no space at either end`, name)
		}
		if !slices.Contains(sizeAttributes, name) {
			count++
		}
	}
	if count > maxForeignHeaders {
		return fmt.Errorf("a message can have %d headers, and this one has %d", maxForeignHeaders, count)
	}
	return nil
}

// offload stores e's body as the Extended Client does, and returns the message
// that points to it. Each send has its own object, because that client deletes
// the object when it acknowledges.
func (t *Transport) offload(ctx context.Context, e transport.Envelope) (_ transport.Envelope, key string, err error) {
	if !utf8.Valid(e.Body) {
		return e, "", errors.New("sqs: the Extended Client reads UTF-8 text only, and the body is not")
	}
	key = uuid.NewString()
	err = t.inBucket(func(inRegion func(*s3.Options)) error {
		out, err := t.clients.S3.PutObject(ctx, &s3.PutObjectInput{Bucket: &t.bucket, Key: &key, Body: bytes.NewReader(e.Body)}, inRegion)
		if err == nil && out.ETag == nil {
			return errors.New("the answer does not confirm the write")
		}
		return err
	})
	if err != nil {
		return e, "", fmt.Errorf("sqs: store the body in bucket %q: %w", t.bucket, awsconf.Classify(err))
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
	if e.object == "" || errors.Is(e.err, transport.ErrOutcomeUnknown) {
		return
	}
	_ = t.inBucket(func(inRegion func(*s3.Options)) error {
		_, err := t.clients.S3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &t.bucket, Key: &e.object}, inRegion)
		return err
	})
}
