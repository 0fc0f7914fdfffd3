package natsstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/parts"
)

// readAhead counts the chunks that the process's downloads hold beyond the one
// that each is reading. None waits for it: without room, it reads one at a time.
var readAhead = semaphore.NewWeighted(24)

func (d *driver) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	// Until a byte has been read, the blob's next version will do as well.
	const tries = 10
	for try := 1; ; try++ {
		r, err := d.download(ctx, key, offset)
		if try == tries || !errors.Is(err, parts.ErrOverwritten) {
			return r, err
		}
	}
}

func (d *driver) download(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	stored, err := d.last(ctx, d.index, d.entry(kindKey, key))
	if err != nil {
		return nil, err
	}
	if stored == nil {
		return nil, blobstore.ErrNotFound
	}
	r := &download{driver: d, stored: stored}
	r.record, err = decodeRecord(stored.Data)
	if err != nil {
		return nil, err
	}
	r.ctx, r.cancel = context.WithCancel(ctx)
	if err := r.seek(offset); err != nil {
		_ = r.Close()
		return nil, err
	}
	return r, nil
}

// download reads one version of a blob.
type download struct {
	*driver
	ctx    context.Context
	cancel context.CancelFunc
	stored *message
	record record

	unread []byte   // of the current chunk, or of the tail
	ahead  []*fetch // the chunks after that one, in order
	next   int      // the number of the chunk after those
	inTail bool
	err    error
}

// fetch is a chunk on its way. It has a place in readAhead.
type fetch struct {
	done chan struct{}
	data []byte
	err  error
}

// Version lets the Store tell whether a resumed download is of the same blob.
func (r *download) Version() string { return r.stored.version() }

func (r *download) seek(offset int64) error {
	if offset >= r.record.chunked() {
		r.inTail = true
		r.unread = r.record.tail[min(offset, r.record.Size)-r.record.chunked():]
		return nil
	}
	r.next = int(offset / r.record.ChunkSize)
	if err := r.advance(); err != nil {
		return err
	}
	r.unread = r.unread[offset%r.record.ChunkSize:]
	return nil
}

func (r *download) Read(p []byte) (int, error) {
	if r.err == nil {
		r.err = r.ctx.Err()
	}
	for r.err == nil && len(r.unread) == 0 {
		r.err = r.advance()
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// advance moves on to the next chunk, and after the last to the tail.
func (r *download) advance() (err error) {
	switch {
	case r.inTail:
		return io.EOF
	case len(r.ahead) > 0:
		f := r.ahead[0]
		r.ahead[0] = nil
		r.ahead = r.ahead[1:]
		readAhead.Release(1)
		r.fetchAhead()
		<-f.done
		r.unread = f.data
		return f.err
	case r.next < r.record.chunkCount():
		number := r.next
		r.next++
		r.fetchAhead()
		r.unread, err = r.readChunk(number)
		return err
	}
	r.inTail = true
	r.unread = r.record.tail
	return nil
}

func (r *download) fetchAhead() {
	for len(r.ahead) < parallelChunks && r.next < r.record.chunkCount() && readAhead.TryAcquire(1) {
		f, number := &fetch{done: make(chan struct{})}, r.next
		r.ahead = append(r.ahead, f)
		r.next++
		go func() {
			defer close(f.done)
			f.data, f.err = r.readChunk(number)
		}()
	}
}

func (r *download) readChunk(number int) (data []byte, err error) {
	err = r.downloads.carry(r.ctx, func() (err error) {
		data, err = r.chunkData(r.ctx, r.chunk(r.record.Upload, number))
		return err
	})
	if err != nil || int64(len(data)) == r.record.chunkLength(number) {
		return data, err
	}
	current, err := r.last(r.ctx, r.index, r.stored.Subject)
	switch {
	case err != nil:
		return nil, err
	case current == nil:
		return nil, fmt.Errorf("%w: it was deleted while it was being read", blobstore.ErrNotFound)
	case current.version() != r.stored.version():
		return nil, parts.ErrOverwritten
	}
	return nil, fmt.Errorf("%w: stream %s has lost its chunk %d", blobstore.ErrNotFound, r.chunks, number)
}

// chunkData returns nil if there is no such chunk. It asks any replica, which
// sends the bytes as they are. If that one is behind or down, it asks the leader,
// which is slower because it answers in JSON.
func (d *driver) chunkData(ctx context.Context, subject string) ([]byte, error) {
	conn, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := conn.Request(ctx, &nats.Msg{Subject: conn.APISubject("DIRECT.GET." + d.chunks + "." + subject)})
	if err == nil && answer.Header.Get(nats.JSSubject) == subject {
		return answer.Data, nil
	}
	stored, err := d.last(ctx, d.chunks, subject)
	if stored == nil {
		return nil, err
	}
	return stored.Data, nil
}

func (r *download) Close() error {
	r.cancel()
	for _, f := range r.ahead {
		<-f.done
		readAhead.Release(1)
	}
	r.ahead = nil
	r.unread = nil
	r.err = fs.ErrClosed
	return nil
}
