package databus_test

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"github.com/claimbus/claimbus/databus"
)

type attachment struct{ File databus.Blob }

func (f fixture) carry(blob databus.Blob) databus.Blob {
	f.t.Helper()
	e, _ := f.fit(attachment{blob}, 4096)
	var got attachment
	must(f.t, f.Restore(ctx, e, &got))
	return got.File
}

// A file that has no name cannot be left behind, however the process ends.
func TestFileIsPrivateAndHasNoName(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("there it keeps its name until it is closed")
	}
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	file, err := setup(t, databus.Config{}).carry(databus.FromBytes(noise(1, 100_000))).File(ctx)
	must(t, err)
	defer file.Close()
	info, err := file.Stat()
	must(t, err)
	if left, _ := os.ReadDir(dir); len(left) > 0 || info.Mode().Perm() != 0o600 || info.Size() != 100_000 {
		t.Fatalf("the folder has %v, and the file has mode %v and %d bytes", left, info.Mode(), info.Size())
	}
}

func TestFileOfACorruptBlob(t *testing.T) {
	f := setup(t, databus.Config{})
	blob := f.carry(databus.FromBytes(noise(1, 100_000)))
	must(t, f.store.PutBytes(ctx, f.keys()[0], noise(2, 100_000)))
	if file, err := blob.File(ctx); file != nil || !errors.Is(err, databus.ErrCorrupt) {
		t.Fatalf("got %v, %v", file, err)
	}
}
