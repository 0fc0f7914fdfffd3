package testsvc

import (
	"cmp"
	"os"
	"os/exec"
	"testing"
)

// Chromium returns the path of the browser: chromium on the PATH, or the program
// that CLAIMBUS_TEST_CHROMIUM names. It needs too many libraries to be unpacked
// as the servers are, so .ci/run installs it.
func Chromium(t testing.TB) string {
	t.Helper()
	if testing.Short() {
		t.Skip("-short runs no browser")
	}
	path, err := exec.LookPath(cmp.Or(os.Getenv("CLAIMBUS_TEST_CHROMIUM"), "chromium"))
	if err != nil {
		Missing(t, "Chromium", "apt-get install chromium, or set CLAIMBUS_TEST_CHROMIUM")
	}
	return path
}
