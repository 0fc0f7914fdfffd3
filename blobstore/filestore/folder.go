package filestore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/claimbus/claimbus/blobstore/internal/staged"
	"github.com/claimbus/claimbus/internal/atomicfile"
)

// folder is the store's root.
type folder struct {
	path      string
	mayCreate atomic.Bool // until it has been seen
	durable   durableDirs
}

// Acquire opens the root anew for each call. An open root would keep a share
// from being unmounted, and would miss one that is mounted later.
func (f *folder) Acquire(context.Context, staged.Pace) (staged.Conn, func(error), error) {
	if f.mayCreate.Load() {
		if err := checkMounted(f.path); err != nil {
			return nil, nil, err
		}
		if err := makeRoot(f.path); err != nil {
			return nil, nil, fmt.Errorf("make the store's folder: %w", err)
		}
		f.mayCreate.Store(false)
	}
	root, err := os.OpenRoot(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, fmt.Errorf("the store's folder %s does not exist: it is not mounted, or was removed", f.path)
	} else if err != nil {
		return nil, nil, fmt.Errorf("open the store's folder: %w", err)
	}
	return &conn{root: root, durable: &f.durable}, func(error) { _ = root.Close() }, nil
}

func (f *folder) Close() error { return nil }

// makeRoot is a durable os.MkdirAll.
func makeRoot(dir string) error {
	above := filepath.Dir(dir)
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || above == dir {
		return err
	}
	if err := makeRoot(above); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return atomicfile.SyncDir(os.Open, above)
}
