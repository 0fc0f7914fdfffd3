package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
)

const lastSweepKey = "janitor/last-run"

// Sweep is the record of a janitor's run.
type Sweep struct {
	Started      time.Time `json:"started"`
	Finished     time.Time `json:"finished"`
	DeletedBlobs int64     `json:"deletedBlobs"`
	DeletedBytes int64     `json:"deletedBytes"`
	HeldBlobs    int64     `json:"heldBlobs"`
	HeldBytes    int64     `json:"heldBytes"`
	Errors       int       `json:"errors"`
}

// LastSweep reads the record of the last run, and reports whether there was one.
func (l *Ledger) LastSweep(ctx context.Context) (s Sweep, found bool, err error) {
	if err = l.read(ctx, lastSweepKey, &s); errors.Is(err, blobstore.ErrNotFound) {
		return Sweep{}, false, nil
	}
	return s, err == nil, err
}

// SetLastSweep replaces the record of the last run, unless a newer version wrote it.
func (l *Ledger) SetLastSweep(ctx context.Context, s Sweep) error {
	if err := l.read(ctx, lastSweepKey); err != nil && !errors.Is(err, blobstore.ErrNotFound) && !errors.Is(err, databus.ErrCorrupt) {
		return err
	}
	return l.writeSmall(ctx, lastSweepKey, s)
}
