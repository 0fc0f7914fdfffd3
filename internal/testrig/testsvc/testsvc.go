// Package testsvc runs real servers for tests, on loopback. Each is installed
// once into a cache folder, and stops when its test ends.
package testsvc

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// Missing ends a test that cannot get its server. It fails the test in CI.
// Elsewhere it skips, and leaves a line for `make test` to print at its end.
func Missing(t testing.TB, server, howToGet string) {
	t.Helper()
	line := fmt.Sprintf("%s needs %s: %s", t.Name(), server, howToGet)
	if os.Getenv("CI") == "true" {
		t.Fatal(line)
	}
	if path := os.Getenv("CLAIMBUS_TEST_SKIPS"); path != "" {
		log, err := os.OpenFile(path, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
		must(t, err)
		defer log.Close()
		_, err = fmt.Fprintln(log, line)
		must(t, err)
	}
	t.Skip(line)
}

// Conda installs conda-forge packages into the cache under name, which should
// change with their versions, and returns the folder of their programs.
func Conda(t testing.TB, name string, packages ...string) string {
	t.Helper()
	dir := Install(t, name, "install micromamba, and the tests fetch it from conda-forge", func(dir string) *exec.Cmd {
		args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
		return exec.Command("micromamba", append(args, packages...)...)
	})
	return filepath.Join(dir, "bin")
}

// Install runs the command that fills a cache folder, unless an earlier run
// did, and returns the folder. With -short, the test is skipped instead.
func Install(t testing.TB, name, howToGet string, command func(dir string) *exec.Cmd) string {
	t.Helper()
	if testing.Short() {
		t.Skip("-short runs no servers")
	}
	dir := filepath.Join(cacheDir(t), name)
	lock := flock.New(dir + ".lock") // test binaries run side by side
	must(t, lock.Lock())
	defer lock.Close()

	done := filepath.Join(dir, ".installed")
	if _, err := os.Stat(done); err == nil {
		return dir
	}
	must(t, os.RemoveAll(dir))
	if out, err := command(dir).CombinedOutput(); err != nil {
		t.Logf("installing %s: %v\n%s", name, err, out)
		Missing(t, name, howToGet)
	}
	must(t, os.WriteFile(done, nil, 0o600))
	return dir
}

// cacheDir is outside root's home folder when tests run as root, because some
// servers refuse to, and must be readable by the user that they switch to.
func cacheDir(t testing.TB) string {
	dir := os.Getenv("CLAIMBUS_TEST_CACHE")
	if dir == "" {
		base, err := os.UserCacheDir()
		must(t, err)
		if os.Geteuid() == 0 {
			base = "/var/cache"
		}
		dir = filepath.Join(base, "claimbus-test")
	}
	must(t, os.MkdirAll(dir, 0o755))
	return dir
}

// Listening returns a check, for [Process.Await], that address takes connections.
func Listening(address string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
