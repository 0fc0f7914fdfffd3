package ledger

import (
	"context"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

// Listed is an object in the store, with what its key says. A listing reads no
// record, leaves out keys that are not the ledger's, and stops after an error.
type Listed[T any] struct {
	blobstore.Entry
	Parsed T
}

func parsed[T any](entries iter.Seq2[blobstore.Entry, error], parse func(key string) (T, bool)) iter.Seq2[Listed[T], error] {
	return func(yield func(Listed[T], error) bool) {
		for entry, err := range entries {
			if err != nil {
				yield(Listed[T]{}, err)
				return
			}
			if value, ok := parse(entry.Key); ok && !yield(Listed[T]{entry, value}, nil) {
				return
			}
		}
	}
}

// DeadLetters lists the letters that are not archived.
func (l *Ledger) DeadLetters(ctx context.Context) iter.Seq2[Listed[LetterKey], error] {
	return parsed(l.store.Walk(ctx, deadRoot), ParseLetterKey)
}

// ArchivedLetters lists the archive, with letters whose retention has ended.
func (l *Ledger) ArchivedLetters(ctx context.Context) iter.Seq2[Listed[LetterKey], error] {
	return parsed(func(yield func(blobstore.Entry, error) bool) {
		for dir, err := range l.store.List(ctx, archiveRoot) {
			if err != nil {
				yield(dir, err)
				return
			}
			if !dir.IsDir || dir.Key == actionRoot {
				continue
			}
			for entry, err := range l.store.Walk(ctx, dir.Key) {
				if !yield(entry, err) || err != nil {
					return
				}
			}
		}
	}, ParseLetterKey)
}

// Counters lists every counter.
func (l *Ledger) Counters(ctx context.Context) iter.Seq2[Listed[Identity], error] {
	return parsed(l.store.Walk(ctx, counterRoot), parseCounterKey)
}

// Holds lists the hours in which a message of the folder was alive.
func (l *Ledger) Holds(ctx context.Context, folder databus.Folder) iter.Seq2[Listed[layout.Hour], error] {
	return parsed(l.store.Walk(ctx, holdDir(folder)), func(key string) (layout.Hour, bool) {
		h, ok := parseHoldKey(key)
		return h.hour, ok
	})
}

// Destinations returns, sorted, those that have blobs or holds.
func (l *Ledger) Destinations(ctx context.Context) ([]databus.Destination, error) {
	return subfolders(ctx, l.store, "", layout.ParseDestination)
}

// Folders returns, oldest first, those of a destination that have blobs or holds.
func (l *Ledger) Folders(ctx context.Context, to databus.Destination) ([]databus.Folder, error) {
	return subfolders(ctx, l.store, string(to), layout.ParseFolder)
}

func subfolders[T any](ctx context.Context, store *blobstore.Store, dir string, parse func(string) (T, bool)) ([]T, error) {
	found := map[string]T{}
	for _, root := range []string{layout.BlobRoot, holdRoot} {
		for entry, err := range store.List(ctx, path.Join(root, dir)) {
			if err != nil {
				return nil, err
			}
			name := strings.TrimPrefix(entry.Key, root+"/")
			if value, ok := parse(name); ok && entry.IsDir {
				found[name] = value
			}
		}
	}
	var sorted []T
	for _, name := range slices.Sorted(maps.Keys(found)) {
		sorted = append(sorted, found[name])
	}
	return sorted, nil
}

// Pin says which kinds of letter name a message.
type Pin struct{ Dead, Archived bool }

// Pins returns the messages of a folder that a letter names. It leaves out
// archived letters whose retention ended before a time. longest is the number of
// entries in the longer of its two listings.
func (l *Ledger) Pins(ctx context.Context, folder databus.Folder, endedBefore time.Time) (pins map[uuid.UUID]Pin, longest int, err error) {
	pins = map[uuid.UUID]Pin{}
	// In the direction that letters move, so that one on its way is not missed.
	for _, root := range []string{deadRoot, archiveRoot} {
		listed := 0
		for entry, err := range l.store.List(ctx, root+"/"+folder.String()) {
			if err != nil {
				return nil, 0, err
			}
			listed++
			longest = max(longest, listed)
			if key, _ := ParseLetterKey(entry.Key); key.Archived() && key.ArchivedUntil.End().Before(endedBefore) {
				continue
			}
			// The UUID is enough, so that a later version may change the rest.
			name, _, _ := strings.Cut(path.Base(entry.Key), ".")
			if message, err := uuid.Parse(name); err == nil {
				pins[message] = Pin{Dead: pins[message].Dead || root == deadRoot, Archived: root == archiveRoot}
			}
		}
	}
	return pins, longest, nil
}
