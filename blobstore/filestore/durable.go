package filestore

import (
	"io/fs"
	"os"
	"path"
	"sync"

	"github.com/claimbus/claimbus/internal/atomicfile"
)

const maxDurableDirs = 1024

// durableDirs remembers the folders whose whole path is known to be on disk.
// That a folder exists is no proof: whoever made it may not have synced yet.
type durableDirs struct {
	mu    sync.Mutex
	known map[string]fs.FileInfo
}

// sync makes the names in dir durable, and the path to dir.
func (d *durableDirs) sync(root *os.Root, dir string) error {
	if err := atomicfile.SyncDir(root.Open, dir); err != nil || dir == "." {
		return err
	}
	info, err := root.Stat(dir)
	if err != nil {
		return err
	}
	d.mu.Lock()
	known := os.SameFile(d.known[dir], info)
	d.mu.Unlock()
	if known {
		return nil
	}
	if err := d.sync(root, path.Dir(dir)); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known == nil || len(d.known) >= maxDurableDirs {
		d.known = map[string]fs.FileInfo{}
	}
	d.known[dir] = info
	return nil
}

// forget is for a folder that is made anew, and may reuse its old inode.
func (d *durableDirs) forget(dir string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.known, dir)
}
