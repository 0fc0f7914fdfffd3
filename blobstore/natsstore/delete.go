package natsstore

import (
	"context"
	"errors"

	"github.com/claimbus/claimbus/blobstore/internal/parts"
	"github.com/claimbus/claimbus/internal/fault"
)

func (d *driver) Delete(ctx context.Context, keys []string, errs []error) {
	parts.DeleteSingly(keys, errs, parallelCalls, func(key string) error { return d.delete(ctx, key) })
}

func (d *driver) delete(ctx context.Context, key string) error {
	current, err := d.last(ctx, d.index, d.entry(kindKey, key))
	if current == nil {
		return err
	}
	return d.removeVersions(ctx, key, current.Seq+1, "")
}

// removeVersions removes a key's records before a sequence number, and their
// chunks but for those of one upload. A record stays until its chunks have gone,
// so whatever a crash leaves can still be found.
func (d *driver) removeVersions(ctx context.Context, key string, before uint64, keep string) error {
	subject := d.entry(kindKey, key)
	var from uint64
	for from < before {
		old, err := d.get(ctx, d.index, getRequest{Next: subject, From: from})
		if err != nil {
			return err
		}
		if old == nil || old.Seq >= before {
			break
		}
		r, err := decodeRecord(old.Data)
		if errors.Is(err, fault.ErrNewerFormat) {
			return err
		}
		if r.Upload != "" && r.Upload != keep {
			if err := d.purge(ctx, d.chunks, d.chunksOf(r.Upload), 0); err != nil {
				return err
			}
		}
		from = old.Seq + 1
	}
	if from == 0 {
		return nil
	}
	return d.purge(ctx, d.index, subject, from)
}
