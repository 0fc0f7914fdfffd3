package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
)

// A store has every ID that has an object under storeIDRoot. So first senders
// that race may each make one, and a copy has those of its original. The keys
// are under marks/, which every role may read and write.
const (
	currentIDKey = markRoot + "/store"
	storeIDRoot  = markRoot + "/stores"
	// refusedKey tells tools that use no broker of the last ID that was refused.
	// An endpoint writes it once an hour.
	refusedKey   = markRoot + "/refused"
	refusalLasts = 90 * time.Minute

	// MaxStoreID is the length of the longest ID.
	MaxStoreID   = storeIDLabel + 1 + storeIDNoise
	storeIDLabel = 24
	storeIDNoise = 10
)

// ErrWrongStore says that a message's blobs were put in another store.
var ErrWrongStore = errors.New("the message was sent with another store")

type storeRecord struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time,omitzero"` // of a refusal
}

var (
	validStoreID = regexp.MustCompile(fmt.Sprintf(`^[a-z0-9-]{1,%d}$`, MaxStoreID))
	notInLabel   = regexp.MustCompile(`[^a-z0-9]+`)
)

// newStoreID starts with the end of the location, for people to recognize.
func newStoreID(location string) string {
	label := notInLabel.ReplaceAllString(strings.ToLower(location), "-")
	label = strings.Trim(label[max(len(label)-storeIDLabel, 0):], "-")
	return cmp.Or(label, "store") + "-" + strings.ToLower(rand.Text()[:storeIDNoise])
}

// StoreID returns the ID that senders give their messages, or "" if the store
// has none yet.
func (l *Ledger) StoreID(ctx context.Context) (string, error) {
	var record storeRecord
	err := l.read(ctx, currentIDKey, &record)
	if errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, databus.ErrCorrupt) || err == nil && !validStoreID.MatchString(record.ID) {
		return "", nil
	}
	return record.ID, err
}

// Prepare gives the store what it needs before it takes blobs: an ID, which it
// returns, and a reserve of room. It looks once an hour. The ID is empty for a
// role that may not read or make one.
func (l *Ledger) Prepare(ctx context.Context) (id string, err error) {
	if err := l.preparing.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer l.preparing.Release(1)
	if l.seen.Has(currentIDKey) {
		return l.storeID, nil
	}
	id, err = l.StoreID(ctx)
	if err == nil && id == "" {
		id, err = l.createStoreID(ctx)
	}
	if err != nil && !errors.Is(err, blobstore.ErrDenied) && !errors.Is(err, databus.ErrNewerFormat) {
		return "", err
	}
	l.ensureReserve(ctx)
	l.storeID = id
	l.seen.Set(currentIDKey, struct{}{})
	return id, nil
}

func (l *Ledger) createStoreID(ctx context.Context) (string, error) {
	id := newStoreID(l.store.Location())
	if err := l.AdoptStore(ctx, id); err != nil {
		return "", err
	}
	return id, l.writeSmall(ctx, currentIDKey, storeRecord{ID: id})
}

// AdoptStore makes this store answer to another's ID, so that messages which
// were sent with that store look for their blobs here.
func (l *Ledger) AdoptStore(ctx context.Context, id string) error {
	if !validStoreID.MatchString(id) {
		return fmt.Errorf("%.80q is not a store's ID, which has up to %d of a-z, 0-9 and \"-\"", id, MaxStoreID)
	}
	return l.putSmall(ctx, storeIDRoot+"/"+id, nil)
}

// CheckStore returns [ErrWrongStore], with the names of both, unless this store
// has the ID. What is no ID, as from a sender that gives none, passes.
func (l *Ledger) CheckStore(ctx context.Context, id string) error {
	err := l.checkStore(ctx, id)
	if errors.Is(err, ErrWrongStore) && !l.seen.Has(refusedKey) {
		l.seen.Set(refusedKey, struct{}{})
		_ = l.writeSmall(ctx, refusedKey, storeRecord{ID: id, Time: time.Now().UTC()}) // it only informs
	}
	return err
}

// Refusal returns the error of [Ledger.CheckStore], if an endpoint has lately met
// one that still holds.
func (l *Ledger) Refusal(ctx context.Context) error {
	var record storeRecord
	err := l.read(ctx, refusedKey, &record)
	if errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, databus.ErrCorrupt) || err == nil && time.Since(record.Time) > refusalLasts {
		return nil
	} else if err != nil {
		return err
	}
	return l.checkStore(ctx, record.ID)
}

func (l *Ledger) checkStore(ctx context.Context, id string) error {
	key := storeIDRoot + "/" + id
	if l.seen.Has(key) || !validStoreID.MatchString(id) {
		return nil
	}
	found, err := l.exists(ctx, key)
	if err != nil {
		return err
	}
	if found {
		l.seen.Set(key, struct{}{})
		return nil
	}
	own, err := l.StoreID(ctx)
	if err != nil || own == id {
		return err
	}
	own = cmp.Or(own, "one that no sender has used")
	if location := l.store.Location(); location != "" {
		own += " at " + location
	}
	return fmt.Errorf("%w: its blobs are in store %s, and the endpoint has %s; "+
		"give sender and endpoint one store, or copy that one into this one", ErrWrongStore, id, own)
}
