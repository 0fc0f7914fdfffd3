//go:build !linux

package testsvc

import "testing"

// SmallDisk skips the test, which needs Linux.
func SmallDisk(t testing.TB, _ int) string {
	t.Skip("only Linux can mount a small file system")
	return ""
}

// FillDisk is never reached.
func FillDisk(testing.TB, string) {}
