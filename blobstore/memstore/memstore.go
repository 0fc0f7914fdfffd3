// Package memstore keeps blobs in memory, for tests and single-process use. It
// starts no goroutine or timer, so it works under testing/synctest.
//
// Importing it registers two URLs: mem:// is a fresh store, and mem://NAME is
// shared by name within the process, and survives Close.
package memstore

import (
	"context"
	"errors"
	"io"
	"iter"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/exact"
	"github.com/claimbus/claimbus/internal/urls"
)

var named sync.Map // of *driver, by name

func init() { blobstore.Register("mem", open) }

// New returns an empty store.
func New() *blobstore.Store { return blobstore.New(newDriver()) }

func open(_ context.Context, u *url.URL) (blobstore.Driver, error) {
	if u.User != nil {
		return nil, errors.New("mem:// takes no user or password")
	}
	if err := urls.ParamsOf(u).Err(); err != nil {
		return nil, err
	}
	name := u.Host + u.Path
	if name == "" {
		return newDriver(), nil
	}
	shared, _ := named.LoadOrStore(name, newDriver())
	return shared.(*driver), nil
}

type driver struct {
	mu sync.RWMutex
	// folders holds what is directly inside each folder, by full key. A nil
	// blob stands for a subfolder.
	folders map[string]map[string]*blob
}

func newDriver() *driver { return &driver{folders: map[string]map[string]*blob{}} }

func parent(key string) string { return key[:max(0, strings.LastIndexByte(key, '/'))] }

func (d *driver) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	b, err := readBlob(exact.NewReader(ctx, r, size), size)
	if err != nil {
		return err
	}
	return d.insert(key, b)
}

func (d *driver) Copy(ctx context.Context, dst, src string) error {
	b, err := d.find(ctx, src)
	if err != nil {
		return err
	}
	return d.insert(dst, *b)
}

func (d *driver) insert(key string, b blob) error {
	b.modified = time.Now()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.folders[key] != nil {
		return errors.New("the key is a folder of other keys")
	}
	for dir := parent(key); dir != "" && d.folders[dir] == nil; dir = parent(dir) {
		if d.folders[parent(dir)][dir] != nil {
			return errors.New("a folder of the key is itself a blob")
		}
	}
	for entry := &b; key != ""; key, entry = parent(key), nil {
		if siblings := d.folders[parent(key)]; siblings != nil {
			siblings[key] = entry
			break
		}
		d.folders[parent(key)] = map[string]*blob{key: entry}
	}
	return nil
}

func (d *driver) find(ctx context.Context, key string) (*blob, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	if b := d.folders[parent(key)][key]; b != nil {
		return b, nil
	}
	return nil, blobstore.ErrNotFound
}

func (d *driver) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	b, err := d.find(ctx, key)
	if err != nil {
		return nil, err
	}
	return &reader{ctx: ctx, blob: b, offset: offset}, nil
}

func (d *driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		d.mu.RLock()
		folder := maps.Clone(d.folders[dir])
		d.mu.RUnlock()
		// Sorted, so that a test that uses the store runs the same every time.
		for _, key := range slices.Sorted(maps.Keys(folder)) {
			if ctx.Err() != nil {
				break
			}
			entry := blobstore.Entry{Key: key, IsDir: true}
			if b := folder[key]; b != nil {
				entry = blobstore.Entry{Key: key, Size: b.size, Modified: b.modified}
			}
			if !yield(entry, nil) {
				return
			}
		}
		if err := ctx.Err(); err != nil {
			yield(blobstore.Entry{}, err)
		}
	}
}

func (d *driver) Delete(ctx context.Context, keys []string, errs []error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, key := range keys {
		errs[i] = ctx.Err()
		if errs[i] != nil {
			continue
		}
		for ; key != "" && len(d.folders[key]) == 0; key = parent(key) {
			delete(d.folders, key)
			delete(d.folders[parent(key)], key)
			if d.folders[parent(key)] == nil {
				break // the key was missing, and what is above it may be a blob
			}
		}
	}
}

func (d *driver) Close() error { return nil }
