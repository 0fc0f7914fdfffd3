package atomicfile_test

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/claimbus/claimbus/internal/atomicfile"
)

func wantOnly(t *testing.T, path string, want []byte) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the file holds %d bytes, %v; they differ from the %d wanted", len(got), err, len(want))
	}
	if entries, err := os.ReadDir(filepath.Dir(path)); len(entries) != 1 {
		t.Errorf("the folder holds %v, %v", entries, err)
	}
}

func TestWrite(t *testing.T) {
	t.Chdir(t.TempDir())
	path, data := strings.Repeat("n", 255), make([]byte, 2*atomicfile.WritebackStep+5)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, want := range [][]byte{data[:3], data} {
		before, _ := os.ReadFile(path)
		err := atomicfile.Write(path, 0o600, func(f *os.File) error {
			_, err := atomicfile.Copy(f, iotest.HalfReader(bytes.NewReader(want)))
			if during, _ := os.ReadFile(path); !bytes.Equal(during, before) {
				t.Error("the unfinished file is visible")
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		wantOnly(t, path, want)
	}
	if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode() != 0o600 {
		t.Errorf("got %v, %v; want mode 0600", info, err)
	}
}

func TestFailedWriteChangesNothing(t *testing.T) {
	path, failure := filepath.Join(t.TempDir(), "file"), errors.New("failed")
	if err := os.WriteFile(path, []byte("old"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := atomicfile.Write(path, 0o600, func(f *os.File) error {
		_, _ = f.WriteString("part")
		return failure
	})
	if !errors.Is(err, failure) {
		t.Errorf("Write = %v", err)
	}
	wantOnly(t, path, []byte("old"))
}

func TestMissingFolderNamesTheTarget(t *testing.T) {
	path := filepath.Join(t.TempDir(), "missing", "file")
	if err := atomicfile.Write(path, 0o600, nil); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) {
		t.Errorf("Write = %v", err)
	}
}
