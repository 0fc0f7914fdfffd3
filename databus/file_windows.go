package databus

import (
	"crypto/rand"
	"os"
	"path/filepath"

	"golang.org/x/sys/windows"
)

// createTransient returns a file that Windows deletes with its last handle.
func createTransient() (*os.File, error) {
	path := filepath.Join(os.TempDir(), "claimbus-"+rand.Text())
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL|windows.FILE_FLAG_DELETE_ON_CLOSE, 0o600)
}
