package sqlstore

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/claimbus/claimbus/blobstore/internal/parts"
	"github.com/claimbus/claimbus/internal/sqldb"
)

var chunkBuffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

var errAborted = errors.New("the upload was idle for so long that the janitor removed it")

func (d *driver) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	limits := parts.Limits{MinPart: chunkSize, MaxPart: chunkSize, MaxParts: math.MaxInt32, Whole: chunkSize, Parallel: d.queries.parallel}
	return parts.Put(ctx, &upload{driver: d, key: key, id: rand.Int64()}, limits, r, size)
}

// upload is one put.
type upload struct {
	*driver
	key  string
	id   int64
	size atomic.Int64 // of the chunks that are stored
}

// writeChunk reads body before it takes its turn, so a slow source holds no lock.
func (u *upload) writeChunk(ctx context.Context, body *io.SectionReader, store func(context.Context, []byte) error) error {
	if err := u.buffers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer u.buffers.Release(1)
	buffer := chunkBuffers.Get().(*[chunkSize]byte)
	defer chunkBuffers.Put(buffer)
	data := buffer[:body.Size()]
	if _, err := io.ReadFull(body, data); err != nil {
		return err
	}
	return u.write(ctx, func(ctx context.Context) error { return store(ctx, data) })
}

func (u *upload) Whole(ctx context.Context, body *io.SectionReader) error {
	return u.writeChunk(ctx, body, func(ctx context.Context, data []byte) error {
		return u.db.Write(ctx, sqldb.Adds, func(q sqldb.Querier) error {
			_, err := q.ExecContext(ctx, u.queries.putBlob, u.key, u.id, len(data), 0, data)
			return err
		})
	})
}

func (u *upload) Begin(ctx context.Context) error {
	_, err := u.exec(ctx, u.queries.begin, u.id)
	return err
}

func (u *upload) Part(ctx context.Context, index int, body *io.SectionReader) error {
	err := u.writeChunk(ctx, body, func(ctx context.Context, data []byte) error {
		return u.db.Transact(ctx, sqldb.Adds, func(tx sqldb.Querier) error {
			if _, err := tx.ExecContext(ctx, u.queries.putChunk, u.id, index, data); err != nil {
				return err
			}
			// Last, because the row's lock would make the parts take turns.
			alive, err := sqldb.Changed(tx.ExecContext(ctx, u.queries.touch, u.id))
			if err == nil && alive == 0 {
				return errAborted
			}
			return err
		})
	})
	if err == nil {
		u.size.Add(body.Size())
	}
	return err
}

func (u *upload) Commit(ctx context.Context, count int) error {
	err := u.write(ctx, func(ctx context.Context) error {
		return u.db.Transact(ctx, sqldb.Adds, func(tx sqldb.Querier) error {
			alive, err := sqldb.Changed(tx.ExecContext(ctx, u.queries.end, u.id))
			if err != nil {
				return err
			}
			if alive > 0 {
				_, err = tx.ExecContext(ctx, u.queries.putBlob, u.key, u.id, u.size.Load(), count, nil)
				return err
			}
			var committed bool // by a try whose answer was lost
			if err = tx.QueryRowContext(ctx, u.queries.hasBlob, u.key, u.id).Scan(&committed); err == nil && !committed {
				return errAborted
			}
			return err
		})
	})
	if err == nil {
		_ = u.sweep(ctx) // of a blob that this replaced; the janitor does what is left
	}
	return err
}

func (u *upload) Abort(ctx context.Context) {
	if _, err := u.exec(ctx, u.queries.discard, u.id); err == nil {
		_ = u.sweep(ctx)
	}
}
