package filestore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// The file systems that should be mounted, and those that are.
var wantedMounts, actualMounts = "/etc/fstab", "/proc/self/mounts"

// checkMounted keeps a process that starts before its share is mounted from
// making a second, empty store on the disk under the mount point.
func checkMounted(dir string) error {
	wanted, actual := mountPoints(wantedMounts), mountPoints(actualMounts)
	if len(actual) == 0 {
		return nil // not Linux
	}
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
