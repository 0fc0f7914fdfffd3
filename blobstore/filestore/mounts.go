package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

var (
	mountTable = "/proc/self/mounts"
	// mountFolders hold nothing but mount points.
	mountFolders = []string{"/mnt", "/media", "/net"}
)

// checkMounted keeps a process from making a store where a share evidently
// belongs. Anywhere else, such a store gets an identity of its own, and
// endpoints on the share make its messages wait.
func checkMounted(dir string) error {
	mounted := mountPoints()
	if len(mounted) == 0 {
		return nil // not Linux
	}
	marker := filepath.Join(dir, staged.UploadsDir)
	for above := filepath.Dir(dir); above != dir; dir, above = above, filepath.Dir(above) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir = resolved
			above = filepath.Dir(resolved)
		}
		if mounted[dir] {
			return nil
		}
		if slices.Contains(mountFolders, dir) {
			if _, err := os.Stat(marker); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("the store's folder is under %s, but is not mounted; to keep blobs on the local disk, make the folder %s", dir, marker)
			}
		}
	}
	return nil
}

func mountPoints() map[string]bool {
	text, _ := os.ReadFile(mountTable) // a system without the table lists nothing
	points := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			points[strings.ReplaceAll(fields[1], `\040`, " ")] = true
		}
	}
	return points
}
