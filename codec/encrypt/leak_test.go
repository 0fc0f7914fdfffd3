package encrypt_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/filestore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// manyFields is small values that only fit by moving the whole body.
func manyFields(prefix string) []string {
	fields := make([]string, 1000)
	for i := range fields {
		fields[i] = prefix + rand.Text()
	}
	return fields
}

func TestNoPlaintextReachesTheBrokerOrTheStore(t *testing.T) {
	// Without a cipher, the same scan must find each kind of leak.
	found := strings.Join(leaks(t, nil), "\n")
	for _, want := range []string{"text in queue.db", "text in store/blobs", "text in store/dead", "text in store/counters", "digest in queue.db", "digest in store/blobs"} {
		if !strings.Contains(found, want) {
			t.Errorf("the scan misses %s", want)
		}
	}
	if found := leaks(t, encrypt.Generate()); len(found) > 0 {
		t.Errorf("found %q", found)
	}
}

// leaks sends every form of message through a retry, a forward and a dead
// letter, and looks for their content in all files and file names.
func leaks(t *testing.T, cipher codec.Cipher) (found []string) {
	dir, marker := t.TempDir(), rand.Text()
	marked := func(n int) []byte { return append([]byte(marker), noise(n)...) }
	thumb, image, file := marked(9000), marked(600_000), filepath.Join(t.TempDir(), "image")
	must(t, os.WriteFile(file, image, 0o600))
	scans := map[string]Scan{
		"plain": {Notes: marker}, "compressed": {Notes: strings.Repeat(marker, 2000)}, "property": {Notes: marker, Thumb: thumb},
		"file": {Notes: marker, Image: databus.FromFile(file)}, "reader": {Notes: marker, Image: databus.FromReader(bytes.NewReader(image))},
		"whole body": {Notes: marker, Fields: manyFields(marker)},
	}
	b, err := bus.Open(t.Context(), bus.Config{
		TransportURL: "sqlite://" + filepath.Join(dir, "queue.db"), StoreURL: filepath.Join(dir, "store"), MaxMessageSize: 4096, Cipher: cipher, Logger: quiet,
	})
	must(t, err)
	defer b.Close()

	// Each message is forwarded, and ends as a dead letter. Its forwarded copy
	// is checked, and then waits in the queue for a retry.
	first := b.Endpoint("first", bus.EndpointConfig{})
	bus.Handle(first, func(ctx context.Context, m *bus.Message[Scan]) error {
		_, err := b.Send(ctx, "second", m.Body, bus.WithHeader("form", m.ID))
		return bus.Permanent(errors.Join(err, fmt.Errorf("refusing %.26s", m.Body.Notes)))
	})
	second := b.Endpoint("second", bus.EndpointConfig{Backoff: []time.Duration{time.Hour}})
	bus.Handle(second, func(ctx context.Context, m *bus.Message[Scan]) error {
		want := scans[m.Headers["form"]]
		got, err := readBlob(ctx, m.Body.Image)
		if err != nil || bytes.Equal(got, image) == want.Image.IsZero() || m.Body.Notes != want.Notes ||
			!bytes.Equal(m.Body.Thumb, want.Thumb) || !slices.Equal(m.Body.Fields, want.Fields) {
			t.Errorf("%s arrived changed: %v", m.Headers["form"], err)
		}
		return fmt.Errorf("not yet: %.26s", m.Body.Notes)
	})
	ended := make(chan error, 2)
	go func() { ended <- first.Run(t.Context()) }()
	go func() { ended <- second.Run(t.Context()) }()
	for form, scan := range scans {
		_, err := b.Send(t.Context(), "first", scan, bus.WithID(form))
		must(t, err)
	}
	for deadline := time.Now().Add(2 * time.Minute); first.Stats().DeadLettered+second.Stats().Retried < 2*int64(len(scans)); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("stuck at %+v", b.Stats())
		}
	}
	for listed, err := range ledger.Of(b.DataBus()).DeadLetters(t.Context()) {
		must(t, err)
		key := listed.Parsed
		if key.Folder.IsZero() { // some are read from the archive, under another key
			key, err = ledger.Of(b.DataBus()).ArchiveLetter(t.Context(), key, time.Now().Add(time.Hour))
			must(t, err)
		}
		letter, e, err := ledger.Of(b.DataBus()).OpenLetter(t.Context(), key)
		must(t, err)
		var scan Scan
		if err := b.DataBus().Restore(t.Context(), e, &scan); err != nil || scan.Notes != scans[letter.ID].Notes || letter.Error != "refusing "+marker {
			t.Errorf("the dead letter %+v: %v", letter, err)
		}
	}
	must(t, errors.Join(b.Close(), <-ended, <-ended))

	plainBody, err := codec.JSON.Marshal(struct {
		Notes  string
		Thumb  []byte
		Image  *int
		Fields []string
	}{Notes: marker})
	must(t, err)
	secrets := map[string][]string{"text": encodings(marker)}
	for _, content := range [][]byte{thumb, image, plainBody} {
		raw, _ := hex.DecodeString(databus.Digest(content))
		secrets["digest"] = slices.Concat(secrets["digest"], encodings(databus.Digest(content)), []string{string(raw)})
	}
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		text := path + string(data)
		for kind, forms := range secrets {
			if slices.ContainsFunc(forms, func(form string) bool { return strings.Contains(text, form) }) {
				found = append(found, kind+" in "+path)
			}
		}
		return err
	}))
	return found
}

// encodings returns text as it is, and as it shows inside base64 at each offset.
func encodings(text string) []string {
	forms := []string{text}
	for offset := range 3 {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(text[offset:offset+21])))
	}
	return forms
}
