package databus

import (
	"bytes"
	"context"
	"fmt"
	"io"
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

// loadSmallBlobs reads into memory the Blobs that can ride in a message of the
// given limit. The others stay streams.
func loadSmallBlobs(ctx context.Context, pieces []*piece, limit int64) error {
	sizes, unknown := make([]int64, len(pieces)), 0
	for i, p := range pieces {
		if sizes[i] = sizeHint(p.blob.current()); sizes[i] < 0 {
			unknown++
		}
	}
	room, streams := limit, 0
	for i, p := range pieces {
		if !p.streamed() {
			continue
		}
		// Several pipes may have one producer, which waits for all to be read, so
		// they are read side by side, in their uploads.
		if most := max(room, tinyBlob); sizes[i] <= most && (sizes[i] >= 0 || unknown == 1) {
			if err := p.loadIfAtMost(ctx, most, sizes[i]); err != nil {
				return fmt.Errorf("property %q: %w", p.Path, err)
			}
		}
		room -= int64(len(p.data))
		if p.streamed() {
			streams++
		}
		if streams > MaxClaims {
			return fmt.Errorf("%w: a message can have %d Blobs at most", ErrTooLarge, MaxClaims)
		}
	}
	return nil
}

// sizeHint also knows the size of a reader over memory.
func sizeHint(s source) int64 {
	if once, ok := s.(*readerSource); ok {
		if inMemory, ok := once.reader.(interface{ Len() int }); ok {
			return int64(inMemory.Len())
		}
	}
	return s.size()
}

func (p *piece) loadIfAtMost(ctx context.Context, most, size int64) error {
	source := p.blob.current()
	if inMemory, ok := source.(*bytesSource); ok {
		p.data, p.blob = inMemory.data, Blob{}
		return nil
	}
	r, err := source.open(ctx)
	if err != nil {
		return err
	}
	// One byte more than fits shows that there is more. A stated size is only a
	// hint: files in /proc say zero.
	var start bytes.Buffer
	start.Grow(int(size) + 1 + bytes.MinRead)
	if err = readUpTo(ctx, &start, r, most+1); err == nil && int64(start.Len()) > most {
		p.head = &head{start: start.Bytes(), rest: r}
		return nil
	}
	if _ = r.Close(); err == nil {
		p.loaded(start.Bytes())
	}
	return err
}

// loaded makes a stream a value in memory.
func (p *piece) loaded(data []byte) {
	p.becomes(FromBytes(data))
	p.data, p.blob = data, Blob{}
}

// becomes lets a Blob that could be read only once be sent again.
func (p *piece) becomes(read Blob) {
	if once, ok := p.blob.source.(*readerSource); ok {
		once.read.CompareAndSwap(nil, &read)
	}
}

// readHead opens a stream if need be, and reads enough of it to sample. If it is
// tiny, that is all of it, and the piece is no stream any more.
func (p *piece) readHead(ctx context.Context) error {
	if p.head == nil {
		r, err := p.blob.Open(ctx)
		if err != nil {
			return err
		}
		p.head = &head{rest: r}
	}
	start := bytes.NewBuffer(p.head.start)
	if err := readUpTo(ctx, start, p.head.rest, leastHead); err != nil {
		return err
	}
	if p.head.start = start.Bytes(); start.Len() <= tinyBlob {
		p.loaded(start.Bytes())
		p.Digest = Digest(p.data) // for a derived ID
	}
	return nil
}

// readUpTo reads until the buffer has size bytes, or r ends.
func readUpTo(ctx context.Context, buffer *bytes.Buffer, r io.Reader, size int64) error {
	err := await(ctx, func() error {
		_, err := buffer.ReadFrom(io.LimitReader(r, size-int64(buffer.Len())))
		return err
	})
	if err != nil {
		return fmt.Errorf("reading its source: %w", err)
	}
	return nil
}

func closeHeads(pieces []*piece) {
	for _, p := range pieces {
		if p.head != nil {
			_ = p.head.rest.Close()
		}
	}
}
