package parts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore/internal/exact"
	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/retry"
)

const abortTimeout = 5 * time.Second

// ErrStartOver is for a part or a commit of an upload that cannot be completed
// any more. That request is not repeated, and the Store repeats the whole put.
var ErrStartOver = fmt.Errorf("%w", fault.ErrUnavailable)

// Upload is the requests that store one blob: either Whole, or Begin, each Part
// and then Commit or Abort. Parts are sent concurrently. A request that fails
// with fault.ErrUnavailable may be repeated.
type Upload interface {
	Whole(ctx context.Context, body *io.SectionReader) error
	Begin(ctx context.Context) error
	Part(ctx context.Context, index int, body *io.SectionReader) error
	Commit(ctx context.Context, parts int) error
	// Abort does its best. What it leaves is for the janitor.
	Abort(ctx context.Context)
}

// Put does the work of blobstore.Driver's Put. It repeats only the requests
// that the Store cannot repeat cheaply: parts, and all those of a stream. The
// Store does not repeat a put that has failed after those tries.
func Put(ctx context.Context, upload Upload, limits Limits, r io.Reader, size int64) error {
	if err := limits.check(size); err != nil {
		return err
	}
	at, ok := r.(io.ReaderAt)
	if !ok || size < 0 {
		return putStream(ctx, upload, limits, r, size)
	}
	if size <= limits.Whole {
		return part{data: at, size: size}.send(ctx, upload.Whole)
	}
	return PutRanges(ctx, upload, limits, size, func(ctx context.Context, index int, offset, length int64) error {
		return sendPart(ctx, upload, index, part{data: at, offset: offset, size: length})
	})
}

// PutRanges stores a blob whose parts need no buffer, with send in the place of
// the upload's Part.
func PutRanges(ctx context.Context, upload Upload, limits Limits, size int64,
	send func(ctx context.Context, index int, offset, length int64) error,
) error {
	if err := upload.Begin(ctx); err != nil {
		return err
	}
	partSize := limits.unbufferedPart(size)
	count := int(ceilDiv(size, partSize))
	group, sending := errgroup.WithContext(ctx)
	group.SetLimit(limits.Parallel)
	for index := 0; index < count && sending.Err() == nil; index++ {
		offset := int64(index) * partSize
		group.Go(func() error {
			return repeatStep(sending, func() error { return send(sending, index, offset, min(partSize, size-offset)) })
		})
	}
	return finish(ctx, upload, count, group.Wait())
}

func putStream(ctx context.Context, upload Upload, limits Limits, r io.Reader, size int64) error {
	// The first failure, of the source or of a part, ends everything else.
	sending, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	source := &stream{ctx: sending, r: exact.NewReader(sending, r, size)}
	next, err := source.next(limits.streamPart(size, 0))
	if err != nil {
		return err
	}
	if source.done() {
		defer next.free()
		return repeat(ctx, func() error { return next.send(ctx, upload.Whole) })
	}
	if err := repeat(ctx, func() error { return upload.Begin(ctx) }); err != nil {
		next.free()
		return err
	}
	transfers.Add(1)
	defer transfers.Add(-1)

	var group errgroup.Group
	group.SetLimit(limits.Parallel)
	count := 0
	for err == nil {
		index, p := count, next
		count++
		if p.size > largestBuffered {
			_ = group.Wait() // two temporary files at most: one sent, one filled
		}
		group.Go(func() error {
			defer p.free()
			if err := repeatStep(sending, func() error { return sendPart(sending, upload, index, p) }); err != nil {
				fail(err)
			}
			return nil
		})
		if source.done() {
			break
		}
		if count == limits.MaxParts {
			err = fmt.Errorf("%w: the stream needs more than the %d parts that the store takes", fault.ErrTooLarge, count)
			break
		}
		next, err = source.next(limits.streamPart(size, count))
	}
	if err != nil {
		fail(err)
	}
	_ = group.Wait()
	return finish(ctx, upload, count, context.Cause(sending))
}

func sendPart(ctx context.Context, upload Upload, index int, p part) error {
	return p.send(ctx, func(ctx context.Context, body *io.SectionReader) error { return upload.Part(ctx, index, body) })
}

// finish commits an upload whose parts ended in err, or aborts it.
func finish(ctx context.Context, upload Upload, count int, err error) error {
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	if err == nil {
		err = repeatStep(ctx, func() error { return upload.Commit(ctx, count) })
	}
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		upload.Abort(ctx)
	}
	return err
}

// repeat retries a request that starts an upload, or is all of it.
func repeat(ctx context.Context, request func() error) error {
	return retry.Do(ctx, func() (bool, error) { return true, request() })
}

// repeatStep retries a request within an upload, while the upload can go on.
func repeatStep(ctx context.Context, request func() error) error {
	return retry.Do(ctx, func() (bool, error) {
		err := request()
		return !errors.Is(err, ErrStartOver), err
	})
}
