package main

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// quickstart runs the example, and checks that it leaves nothing behind.
func quickstart(t *testing.T, paths ...string) (string, error) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	var out strings.Builder
	err := run(t.Context(), &out, paths)
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("it left %v behind", left)
	}
	return out.String(), err
}

func TestDefaultFilesTakeEveryWay(t *testing.T) {
	out, err := quickstart(t)
	if err != nil {
		t.Fatal(err)
	}
	for _, way := range []string{"plain", "compressed to fit", "moved to the store"} {
		if !strings.Contains(out, way) {
			t.Errorf("no file was %q:\n%s", way, out)
		}
	}
	if n := strings.Count(out, "came back identical"); n != 3 {
		t.Errorf("%d files came back, want 3:\n%s", n, out)
	}
}

func TestNamedFiles(t *testing.T) {
	dir, noise := t.TempDir(), make([]byte, 3<<20)
	rand.Read(noise)
	empty, large := filepath.Join(dir, "empty"), filepath.Join(dir, "large")
	if err := errors.Join(os.WriteFile(empty, nil, 0o600), os.WriteFile(large, noise, 0o600)); err != nil {
		t.Fatal(err)
	}
	out, err := quickstart(t, empty, large, filepath.Join(dir, "missing"))
	if err == nil || !strings.Contains(err.Error(), "is missing") {
		t.Errorf("got %v for a missing file", err)
	}
	if strings.Count(out, "came back identical") != 2 || !strings.Contains(out, "moved to the store as it is") {
		t.Errorf("got:\n%s", out)
	}
}
