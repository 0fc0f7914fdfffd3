package testsvc

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/gofrs/flock"
)

// Port reserves a free loopback port until the test ends. It lies below the
// ephemeral range, so no client takes it while its server restarts.
func Port(t testing.TB) int {
	t.Helper()
	locks := filepath.Join(cacheDir(t), "ports")
	must(t, os.MkdirAll(locks, 0o755))
	for range 1000 {
		port := 20000 + rand.IntN(10000)
		lock := flock.New(filepath.Join(locks, strconv.Itoa(port)))
		if ok, _ := lock.TryLock(); !ok {
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		if listener, err := net.Listen("tcp", Address(port)); err == nil {
			must(t, listener.Close())
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}

// Address is the loopback address of a port.
func Address(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
