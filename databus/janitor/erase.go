package janitor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/pause"
)

// ErrNotErased means that the messages have objects which were not in the plan, as
// when one became a dead letter meanwhile. Plan and erase again.
var ErrNotErased = errors.New("more has appeared since the plan was made")

// EraseOptions is for the record that [Erase] leaves. The zero value will do.
type EraseOptions struct {
	// By is who erases. The default is user@host.
	By string
	// Cipher encrypts the record, which has the messages' IDs. Give that of the bus.
	Cipher codec.Cipher
}

// Erased is the result of [Erase].
type Erased struct {
	// Deleted is what is certainly gone.
	Deleted Amount `json:"deleted"`
	// Unrecorded says why the erasure is not in the record of operators' actions.
	Unrecorded string `json:"unrecorded,omitempty"`
}

// Erase deletes what is in the plan, and nothing else, even if a message still
// needs it. It then looks again, so nil means that the store lists nothing of these
// messages. After an error, a new plan finds what is left.
//
// In a store that repeats slow puts, it first waits until the blobs are half a minute
// old, so that a late repeat cannot bring one back.
//
// It cannot reach a message in a broker, an outbox or a spool, nor what a bucket
// keeps of deleted objects.
func Erase(ctx context.Context, store *blobstore.Store, plan Plan, options EraseOptions) (result Erased, err error) {
	if store == nil {
		return result, errors.New("erasing needs a store")
	}
	if plan.Total().Count == 0 {
		return result, nil
	}
	if err := pause.For(ctx, plan.untilSettled(store)); err != nil {
		return result, fmt.Errorf("waiting until the newest blob can no longer be written again: %w", err)
	}
	selection := fmt.Sprintf("%d objects of named messages", plan.Total().Count)
	record := ledger.New(store, options.Cipher).StartAction(ctx, ledger.Action{Kind: ledger.Erased, By: options.By, Selection: selection})
	err = plan.delete(ctx, store, &result.Deleted)
	if err == nil {
		err = plan.checkGone(ctx, store)
	}
	for _, m := range plan.Messages {
		switch {
		case len(m.Objects) == 0:
		case m.Forwarded:
			record.AddFollower(m.UUID)
		default:
			record.Add(ctx, ledger.Subject{ID: m.ID, UUID: m.UUID}, err)
		}
	}
	if unrecorded := record.Finish(ctx, err); unrecorded != nil {
		result.Unrecorded = unrecorded.Error()
	}
	return result, err
}

// untilSettled is how long a repeated put could still bring one of the blobs back.
func (p Plan) untilSettled(store *blobstore.Store) (wait time.Duration) {
	for _, m := range p.Messages {
		for _, o := range m.Objects {
			if o.Kind == Blob {
				wait = max(wait, store.UntilSettled(blobstore.Entry{Size: o.Bytes, Modified: o.modified}))
			}
		}
	}
	return wait
}

// delete takes the letters first, so that none is replayed without its blobs, and
// the notes last, so that an erasure that was cut short finds the copies again.
func (p Plan) delete(ctx context.Context, store *blobstore.Store, deleted *Amount) error {
	for _, kind := range []Kind{DeadLetter, ArchivedLetter, Counter, UploadReceipt, Blob, ForwardNote} {
		var objects []Object
		for _, m := range p.Messages {
			for _, o := range m.Objects {
				if o.Kind == kind {
					objects = append(objects, o)
				}
			}
		}
		for batch := range slices.Chunk(objects, batchSize) {
			var keys []string
			var amount Amount
			for _, o := range batch {
				keys = append(keys, o.Key)
				amount.add(Amount{1, o.Bytes})
			}
			if err := store.Delete(ctx, keys...); err != nil {
				return err
			}
			deleted.add(amount)
		}
	}
	return nil
}

func (p Plan) checkGone(ctx context.Context, store *blobstore.Store) error {
	left, err := search(ctx, store, uuidsOf(p.Messages))
	if err != nil {
		return fmt.Errorf("checking that nothing is left: %w", err)
	}
	left = slices.DeleteFunc(left, p.spares)
	if len(left) > 0 {
		return fmt.Errorf("%w, such as the %s %s; erase again", ErrNotErased, left[0].Kind, left[0].Key)
	}
	return nil
}
