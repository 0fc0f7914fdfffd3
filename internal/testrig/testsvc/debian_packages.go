package testsvc

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// unpackDebian unpacks Debian packages into the cache under name, and returns
// the folder. It installs nothing, so no system service starts.
func unpackDebian(t testing.TB, name string, packages ...string) string {
	t.Helper()
	return Install(t, name, "on Debian, run apt-get update, and the tests unpack it", func(dir string) *exec.Cmd {
		const unpack = `mkdir "$1" && cd "$1" && shift && apt-get download "$@" && for deb in *.deb; do dpkg -x "$deb" . || exit; done`
		return exec.Command("sh", append([]string{"-c", unpack, "sh", dir}, packages...)...)
	})
}

// debianCommand runs an unpacked program with the libraries beside it.
func debianCommand(t testing.TB, dir, program string, args ...string) []string {
	t.Helper()
	libraries, err := filepath.Glob(filepath.Join(dir, "usr", "lib", "*-linux-*"))
	if err != nil || len(libraries) == 0 {
		t.Fatalf("no libraries in %s: %v", dir, err)
	}
	return append([]string{"env", "LD_LIBRARY_PATH=" + libraries[0], filepath.Join(dir, program)}, args...)
}
