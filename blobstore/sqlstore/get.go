package sqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/parts"
)

func (d *driver) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	var id, size, chunks int64
	var whole wholeReader
	err := d.scan(ctx, d.queries.getBlob, []any{key}, &id, &size, &chunks, &whole)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return nil, blobstore.ErrNotFound
	case err != nil:
		return nil, err
	}
	return parts.GetAhead(ctx, func(ctx context.Context, offset, length int64) (parts.Range, error) {
		r := parts.Range{Length: max(0, min(length, size-offset)), Total: size, Version: strconv.FormatInt(id, 10)}
		if chunks == 0 {
			_, _ = whole.Seek(offset, io.SeekStart) // a blob in one row is fetched as one range
			r.Body = &whole
		} else {
			r.Body = &chunkReader{ctx: ctx, driver: d, id: id, offset: offset}
		}
		return r, nil
	}, offset, rangesAhead)
}

const rangesAhead = 3

var errDamagedChunk = errors.New("a chunk is damaged")

// wholeBuffers grow to the blobs that they have held, which are mostly far
// smaller than a chunk.
var wholeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// wholeReader reads a blob that is in its own row.
type wholeReader struct {
	bytes.Reader
	buffer *[]byte
}

// Scan takes the blob from the database driver without a new allocation.
func (r *wholeReader) Scan(column any) error {
	if data, _ := column.([]byte); len(data) > 0 {
		r.buffer = wholeBuffers.Get().(*[]byte)
		*r.buffer = append((*r.buffer)[:0], data...)
		r.Reset(*r.buffer)
	}
	return nil
}

func (r *wholeReader) Close() error {
	if r.buffer != nil {
		r.Reset(nil)
		wholeBuffers.Put(r.buffer)
		r.buffer = nil
	}
	return nil
}

// chunkReader asks for one chunk at a time, so a slow reader holds no
// connection and no snapshot.
type chunkReader struct {
	ctx    context.Context
	driver *driver
	id     int64
	offset int64
	buffer *[chunkSize]byte
	unread []byte
}

func (r *chunkReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		err := r.driver.scan(r.ctx, r.driver.queries.getChunk, []any{r.id, r.offset / chunkSize}, r)
		if errors.Is(err, sql.ErrNoRows) {
			return 0, parts.ErrOverwritten
		}
		if err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	r.offset += int64(n)
	return n, nil
}

// Scan takes a chunk from the database driver without a new allocation.
func (r *chunkReader) Scan(column any) error {
	data, _ := column.([]byte)
	skip := int(r.offset % chunkSize)
	if len(data) <= skip || len(data) > chunkSize {
		return fmt.Errorf("%w: number %d has %d bytes", errDamagedChunk, r.offset/chunkSize, len(data))
	}
	if r.buffer == nil {
		r.buffer = chunkBuffers.Get().(*[chunkSize]byte)
	}
	r.unread = r.buffer[:copy(r.buffer[:], data[skip:])]
	return nil
}

func (r *chunkReader) Close() error {
	if r.buffer != nil {
		chunkBuffers.Put(r.buffer)
		r.buffer = nil
		r.unread = nil
	}
	return nil
}
