// Package python_test checks the Python reader against what the Go code writes.
package python_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/blobstore/filestore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const goldenDir = "../../databus/testdata/v1"

// golden is an envelope, and the plain body that it restores to.
type golden struct {
	ID          string            `json:"id"`
	ContentType string            `json:"contentType"`
	Headers     map[string]string `json:"headers"`
	Body        []byte            `json:"body"`
	Want        []byte            `json:"want"`
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// read runs the reader, and checks that it gives g.Want, or else the error wantErr.
func read(t *testing.T, store string, g golden, wantErr string) {
	t.Helper()
	bin := testsvc.Conda(t, "python-3.13-reader", "python=3.13", "zstandard", "cramjam", "python-xxhash")
	input, err := json.Marshal(golden{ID: g.ID, ContentType: g.ContentType, Headers: g.Headers, Body: g.Body})
	must(t, err)
	var stderr strings.Builder
	cmd := exec.Command(filepath.Join(bin, "python"), "claimbus_reader.py", store)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &stderr
	out, err := cmd.Output()
	if wantErr != "" {
		if lines := strings.Split(strings.TrimSpace(stderr.String()), "\n"); err == nil || !strings.Contains(lines[len(lines)-1], wantErr) {
			t.Errorf("%s: want %q, got %v: %s", g.ID, wantErr, err, &stderr)
		}
		return
	}
	var got, want any
	sameJSON := json.Unmarshal(out, &got) == nil && json.Unmarshal(g.Want, &want) == nil && reflect.DeepEqual(got, want)
	if err != nil || !sameJSON && !bytes.Equal(out, g.Want) {
		t.Errorf("%s: got %.80q, %v: %s", g.ID, out, err, &stderr)
	}
}

func TestGoldenFiles(t *testing.T) {
	paths, _ := filepath.Glob(goldenDir + "/*.json")
	if len(paths) == 0 {
		t.Fatal("there are no golden files")
	}
	for _, path := range paths {
		var g golden
		data, err := os.ReadFile(path)
		must(t, err)
		must(t, json.Unmarshal(data, &g))
		if g.ID == "claims-s2" {
			read(t, goldenDir, g, "unsupported compression 's2'")
		} else {
			read(t, goldenDir, g, "")
		}
	}
}

func TestAwkwardPathsAndDamage(t *testing.T) {
	dir := t.TempDir()
	store, err := filestore.New(dir)
	must(t, err)
	defer store.Close()
	claims, err := databus.New(databus.Config{Store: store})
	must(t, err)
	fit := func(id string, message any) golden {
		e := &databus.Envelope{ID: id}
		_, err := claims.Fit(t.Context(), e, message, databus.Target{Destination: databus.Topic("Größe"), Limit: 8000})
		must(t, err)
		want, err := json.Marshal(message)
		must(t, err)
		return golden{ID: e.ID, ContentType: e.ContentType, Headers: e.Headers, Body: e.Body, Want: want}
	}
	noise := make([]byte, 300_000)
	rand.Read(noise)
	var text strings.Builder
	for range 20_000 {
		text.WriteString("größer als ein Block " + rand.Text()[:4])
	}
	read(t, dir, fit("nested", map[string]map[string][][]byte{"a/b~é": {"": {noise[:4200], noise}}}), "")
	read(t, dir, fit(databus.NewID()+"~"+databus.Digest(nil), text.String()), "")

	g := fit("damaged", noise[1:])
	blobs, _ := filepath.Glob(filepath.Join(dir, "blobs", "*", "*", databus.MessageUUID(g.ID).String()+"*"))
	must(t, os.WriteFile(blobs[0], noise[:len(noise)-1], 0o600))
	read(t, dir, g, "digest is not that of what was sent")
	g.Headers[databus.FormatHeader] += "/../.."
	read(t, dir, g, "is not the key of a blob")
	g.Headers[databus.FormatHeader] = "2"
	read(t, dir, g, "unsupported message format")
}
