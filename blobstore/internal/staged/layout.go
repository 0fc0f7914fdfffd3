package staged

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/internal/fault"
)

const (
	privateDir = ".claimbus"
	version    = 1
	// UploadsDir holds unfinished puts, all in one place, so that finding them
	// costs the same however much is stored. It also marks the root as a store,
	// which the empty mount point of a share is not, and names its layout.
	UploadsDir = privateDir + "/v1"
)

var errNoStore = errors.New("the store's folder has no " + UploadsDir +
	": it is not mounted, was emptied or removed, or never held a store")

func attach(conn Conn, create bool) error {
	err := checkLayout(conn)
	if !create || !errors.Is(err, errNoStore) {
		return err
	}
	// Another process may be making the same folders.
	failed := makeDirs(conn, UploadsDir)
	if err = checkLayout(conn); errors.Is(err, errNoStore) && failed != nil {
		return fmt.Errorf("set up the store's folder: %w", failed)
	}
	return err
}

func checkLayout(conn Conn) error {
	entries, err := conn.ReadDir(privateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return errNoStore
	} else if err != nil {
		return err
	}
	newest := 0
	for entry, err := range entries {
		if err != nil {
			return err
		}
		if number, ok := strings.CutPrefix(entry.Key, "v"); ok {
			n, _ := strconv.Atoi(number) // 0 for a name that is no version
			newest = max(newest, n)
		}
	}
	switch {
	case newest > version:
		return fmt.Errorf("the store's folder has layout %d: %w", newest, fault.ErrNewerFormat)
	case newest < version:
		return errNoStore
	}
	return nil
}

// checkPresent returns nil if the store is there, so that what seems to be
// missing from it really is.
func checkPresent(conn Conn) error {
	err := conn.CheckDir(UploadsDir)
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := checkLayout(conn); err != nil {
		return err
	}
	return errNoStore
}

func parent(name string) string { return name[:max(0, strings.LastIndexByte(name, '/'))] }

// makeDirs tries to make dir and each folder above it. It returns nil if it
// made any. Servers do not say reliably that a folder already exists.
func makeDirs(conn Conn, dir string) error {
	if dir == "" {
		return fs.ErrExist
	}
	above, err := makeDirs(conn, parent(dir)), conn.MakeDir(dir)
	switch {
	case above == nil || err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist) && !errors.Is(above, fs.ErrExist):
		return above // the reason why the folder above is missing
	}
	return err
}

// pruneDirs removes dir and the folders above it, as far as they are empty.
func pruneDirs(conn Conn, dir string) {
	for ; dir != ""; dir = parent(dir) {
		if err := conn.RemoveDir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return
		}
	}
}

// Modes returns the permissions for folders and files below a root. They are
// open to those who may write to the root, who could replace them anyway, and
// to nobody else. A sticky root such as /tmp is shared with strangers.
func Modes(root fs.FileMode) (dir, file fs.FileMode) {
	dir = 0o700
	if root&fs.ModeSticky == 0 {
		if root&0o020 != 0 {
			dir |= 0o070
		}
		if root&0o002 != 0 {
			dir |= 0o007
		}
	}
	return dir | root&fs.ModeSetgid, dir &^ 0o111
}
