package janitor

import (
	"context"
	"path"
	"strings"
	"sync"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/layout"
)

const (
	parallelListings = 16
	// fewMessages are always asked for by name.
	fewMessages = 8
	// listingPage is how many entries one request lists.
	listingPage = 1000
)

// messageRoots are the folders with objects whose names start with a message's
// UUID, in the direction that letters move. depth is the levels of folders below.
var messageRoots = []struct {
	dir   string
	depth int
	kind  Kind
}{
	{"dead", 2, DeadLetter},
	{"archive", 2, ArchivedLetter},
	{"counters", 1, Counter},
	{layout.BlobRoot, 2, Blob},
}

// search returns the objects of some messages. An ID does not say which folder its
// message is in, so it asks each folder.
func search(ctx context.Context, store *blobstore.Store, messages map[uuid.UUID]bool) ([]Object, error) {
	var mu sync.Mutex
	var found []Object
	for _, root := range messageRoots {
		folders, err := foldersBelow(ctx, store, root.dir, root.depth)
		if err != nil {
			return nil, err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(parallelListings)
		for _, folder := range folders {
			group.Go(func() error {
				entries, err := searchFolder(ctx, store, folder, messages)
				mu.Lock()
				defer mu.Unlock()
				for _, entry := range entries {
					found = append(found, newObject(root.kind, entry))
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func foldersBelow(ctx context.Context, store *blobstore.Store, dir string, depth int) (folders []string, err error) {
	if depth == 0 {
		return []string{dir}, nil
	}
	var children []string // first, since a listing may hold the store's only connection
	for entry, err := range store.List(ctx, dir) {
		if err != nil {
			return nil, err
		}
		if entry.IsDir {
			children = append(children, entry.Key)
		}
	}
	for _, child := range children {
		below, err := foldersBelow(ctx, store, child, depth-1)
		if err != nil {
			return nil, err
		}
		folders = append(folders, below...)
	}
	return folders, nil
}

// searchFolder asks for each message by name, unless listing the folder takes
// fewer requests, or is all that the store can do.
func searchFolder(ctx context.Context, store *blobstore.Store, dir string, messages map[uuid.UUID]bool) ([]blobstore.Entry, error) {
	_, byName := store.Driver().(blobstore.PrefixLister)
	if byName && len(messages) <= fewMessages {
		return searchByName(ctx, store, dir, messages)
	}
	var found []blobstore.Entry
	listed := 0
	for entry, err := range store.List(ctx, dir) {
		if err != nil {
			return nil, err
		}
		listed++
		if byName && listed > len(messages)*listingPage {
			return searchByName(ctx, store, dir, messages)
		}
		if message, ok := messageOf(entry); ok && messages[message] {
			found = append(found, entry)
		}
	}
	return found, nil
}

func searchByName(ctx context.Context, store *blobstore.Store, dir string, messages map[uuid.UUID]bool) (found []blobstore.Entry, err error) {
	for message := range messages {
		for entry, err := range store.ListPrefix(ctx, dir, message.String()+".") {
			if err != nil {
				return nil, err
			}
			if !entry.IsDir {
				found = append(found, entry)
			}
		}
	}
	return found, nil
}

func messageOf(entry blobstore.Entry) (uuid.UUID, bool) {
	name, _, dotted := strings.Cut(path.Base(entry.Key), ".")
	message, err := uuid.Parse(name)
	return message, dotted && err == nil && message.String() == name && !entry.IsDir
}
