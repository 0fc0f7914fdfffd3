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

// The file systems that should be mounted, and those that are.
var wantedMounts, actualMounts = "/etc/fstab", "/proc/self/mounts"

var (
	// mountUnits matches the mounts that systemd makes beside those of wantedMounts.
	mountUnits = "/etc/systemd/system/*.mount"
	// mountFolders are where shares are mounted by hand, by a script, or as a
	// container's volume.
	mountFolders = []string{"/mnt", "/media", "/net"}
)

// checkMounted keeps a process that starts before its share is mounted from
// making a second, empty store on the disk under the mount point.
func checkMounted(dir string) error {
	wanted, actual, units := mountPoints(wantedMounts), mountPoints(actualMounts), unitMountPoints()
	if len(actual) == 0 {
		return nil // not Linux
	}
	marker := filepath.Join(dir, staged.UploadsDir)
	for above := filepath.Dir(dir); above != dir; dir, above = above, filepath.Dir(above) {
		if resolved, err := filepath.EvalSymlinks(dir); err == nil {
			dir, above = resolved, filepath.Dir(resolved)
		}
		if actual[dir] {
			return nil
		}
		if wanted[dir] {
			return fmt.Errorf("%s is listed in %s, but is not mounted", dir, wantedMounts)
		}
		if unit := units[dir]; unit != "" {
			return fmt.Errorf("%s is listed in %s, but is not mounted", dir, unit)
		}
		if slices.Contains(mountFolders, dir) {
			if _, err := os.Stat(marker); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("the store's folder is under %s, but is not mounted; to keep blobs on the local disk, make the folder %s", dir, marker)
			}
		}
	}
	return nil
}

func mountPoints(table string) map[string]bool {
	text, _ := os.ReadFile(table) // a system without the table lists nothing
	points := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && !strings.HasPrefix(fields[0], "#") {
			points[filepath.Clean(strings.ReplaceAll(fields[1], `\040`, " "))] = true
		}
	}
	return points
}

// unitMountPoints maps each mount point to the file of its unit.
func unitMountPoints() map[string]string {
	units, _ := filepath.Glob(mountUnits)
	points := map[string]string{}
	for _, unit := range units {
		text, _ := os.ReadFile(unit)
		for line := range strings.Lines(string(text)) {
			if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == "Where" {
				points[filepath.Clean(strings.TrimSpace(value))] = unit
			}
		}
	}
	return points
}
