package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/ledger"
)

// A message that was sent with another store goes round until someone mends
// that. It never becomes a dead letter, which here would pin no blob over there.
const (
	shortestStoreWait = 5 * time.Second
	longestStoreWait  = 5 * time.Minute
)

// refusal is the last time that a message was found to be of another store.
type refusal struct {
	store string
	err   error
	time  time.Time
}

// checkStore settles a message whose blobs are not known to be in this store, and
// otherwise returns true.
func (d *delivery) checkStore() bool {
	if d.summary.Folder.IsZero() {
		return true
	}
	store := d.envelope.Headers[wire.StoreHeader]
	err := d.Ledger.CheckStore(d.lease.Intake(), store)
	switch {
	case err == nil || errors.Is(err, transport.ErrDenied):
		if last := d.refusal.Load(); last != nil && last.store == store {
			d.refusal.CompareAndSwap(last, nil)
		}
		return true
	case errors.Is(err, ledger.ErrWrongStore):
		d.awaitRightStore(store, err)
	case d.lease.Intake().Err() != nil:
		d.lease.Release()
	default:
		d.conclude(newFailure(policy.Unavailable, err))
	}
	return false
}

func (d *delivery) awaitRightStore(store string, err error) {
	d.refusal.Store(&refusal{store: store, err: err, time: time.Now()})
	if d.warned.first("store " + store) {
		d.Logger.Error("claimbus: messages wait, because they were sent with another store", "error", err)
	}
	d.state.Due = time.Now().Add(min(max(time.Since(d.state.Sent), shortestStoreWait), longestStoreWait))
	d.settleLater(func(ctx context.Context) error {
		d.Counts.Deferred.Add(1)
		return d.postpone(ctx)
	})
}

// wrongStore is not nil while such a message is going round.
func (p *Processor) wrongStore() error {
	if last := p.refusal.Load(); last != nil && time.Since(last.time) < 2*longestStoreWait {
		return last.err
	}
	return nil
}
