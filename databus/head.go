package databus

import (
	"context"
	"fmt"
	"io"

	"github.com/claimbus/claimbus/databus/internal/memory"
)

const (
	// tinyBlob always rides in the message, as its claim would be no smaller.
	tinyBlob = 512
	// leastHead is enough of a stream to judge whether it compresses.
	leastHead = 64 << 10
)

// head is the start of a stream that can be read only once, and the rest of it.
type head struct {
	start []byte
	rest  io.ReadCloser
}

// loadSmallBlobs reads into memory the Blobs that fit in room. The others stay
// streams.
func (f *fitter) loadSmallBlobs(ctx context.Context, room int64) error {
	sizes, unknown := make([]int64, len(f.pieces)), 0
	for i, p := range f.pieces {
		var err error
		sizes[i], err = sizeHint(p.Blob.current())
		if err != nil {
			return inProperty(p.Path, err)
		}
		if sizes[i] < 0 {
			unknown++
		}
	}
	streams := 0
	for i, p := range f.pieces {
		if p.InMemory() {
			continue
		}
		// Several pipes may have one producer, which waits for all to be read, so
		// they are read side by side, in their uploads.
		most := max(room, tinyBlob)
		if !p.staysStored && sizes[i] <= most && (sizes[i] >= 0 || unknown == 1) {
			if err := p.loadIfAtMost(ctx, &f.memory, most, sizes[i]); err != nil {
				return inProperty(p.Path, err)
			}
		}
		room -= int64(len(p.Data))
		if p.Streamed() {
			streams++
		}
		if streams > MaxClaims {
			return errTooManyBlobs
		}
	}
	return nil
}

// sizeHint also knows the size of a reader over memory.
func sizeHint(s source) (size int64, err error) {
	defer catchPanic("the reader", &err)
	if once, ok := s.(*readerSource); ok {
		if inMemory, ok := once.reader.(interface{ Len() int }); ok {
			return int64(inMemory.Len()), nil
		}
	}
	return s.size(), nil
}

func (p *piece) loadIfAtMost(ctx context.Context, account *memory.Account, most, size int64) error {
	source := p.Blob.current()
	if inMemory, ok := source.(*bytesSource); ok {
		p.Data = inMemory.data
		p.Blob = Blob{}
		return nil
	}
	// One byte more than fits shows that there is more. A stated size is only a
	// hint: files in /proc say zero.
	start, err := account.Make(ctx, max(size, 0)+1)
	if err != nil {
		return err
	}
	r, err := source.open(ctx)
	if err != nil {
		return err
	}
	start, err = readUpTo(ctx, account, start, r, most+1)
	if err == nil && int64(len(start)) > most {
		p.head = &head{start: start, rest: r}
		return nil
	}
	_ = r.Close()
	if err == nil {
		p.loaded(start)
	}
	return err
}

// loaded makes a stream a value in memory.
func (p *piece) loaded(data []byte) {
	p.becomes(FromBytes(data))
	p.Data = data
	p.Blob = Blob{}
}

// becomes lets a Blob that could be read only once be sent again.
func (p *piece) becomes(read Blob) {
	if once, ok := p.Blob.source.(*readerSource); ok {
		once.read.CompareAndSwap(nil, &read)
	}
}

// readHead opens a stream if need be, and reads enough of it to sample. If it is
// tiny, that is all of it, and the piece is no stream any more.
func (p *piece) readHead(ctx context.Context, account *memory.Account) error {
	if p.head == nil {
		r, err := p.Blob.Open(ctx)
		if err != nil {
			return err
		}
		p.head = &head{rest: r}
	}
	start, err := readUpTo(ctx, account, p.head.start, p.head.rest, leastHead)
	if err != nil {
		return err
	}
	p.head.start = start
	if len(start) <= tinyBlob && !p.staysStored {
		p.loaded(start)
		p.claim.Digest = Digest(start) // for a derived ID
	}
	return nil
}

// readUpTo appends to data until it has size bytes, or r ends.
func readUpTo(ctx context.Context, account *memory.Account, data []byte, r io.Reader, size int64) ([]byte, error) {
	for int64(len(data)) < size {
		var err error
		if len(data) == cap(data) {
			data, err = account.Grow(ctx, data, min(2*tinyBlob, size-int64(len(data))), size)
			if err != nil {
				return nil, err
			}
		}
		n, err := fill(ctx, r, data[len(data):min(int64(cap(data)), size)])
		data = data[:len(data)+n]
		if err == io.EOF { //nolint:errorlint // only the bare value is a clean end
			break
		}
		if err != nil {
			return nil, fmt.Errorf("reading its source: %w", err)
		}
	}
	return data, nil
}

// fill reads until p is full or r fails. It does not wait for a user's reader
// that is stuck when ctx ends, so p is of no use after that.
func fill(ctx context.Context, r io.Reader, p []byte) (int, error) {
	var filled int
	done := make(chan error, 1)
	go func() {
		var err error
		for filled < len(p) && err == nil {
			var n int
			n, err = contextReader{ctx, r}.Read(p[filled:])
			filled += n
		}
		done <- err
	}()
	select {
	case err := <-done:
		return filled, err
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

// contextReader stops between reads once ctx ends.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

func (f *fitter) closeHeads() {
	for _, p := range f.pieces {
		if p.head != nil {
			_ = p.head.rest.Close()
		}
	}
}
