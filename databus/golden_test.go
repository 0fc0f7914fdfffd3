package databus_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

var writeGolden = flag.Bool("write-golden", false, "write the golden files of a format version that has none")

const goldenDir = "testdata/v1"

// golden is an envelope, and the plain body that it must restore to.
type golden struct {
	ID          string            `json:"id"`
	Type        string            `json:"type"`
	ContentType string            `json:"contentType"`
	Headers     map[string]string `json:"headers"`
	Body        []byte            `json:"body"`
	Want        []byte            `json:"want"`
}

type goldenMessage struct {
	Notes  string            `json:",omitempty"`
	Thumb  []byte            `json:",omitempty"`
	File   databus.Blob      `json:",omitzero"`
	Fields map[string]string `json:",omitempty"`
}

func readGolden(t testing.TB) (all []golden) {
	paths, _ := filepath.Glob(goldenDir + "/*.json")
	for _, path := range paths {
		var g golden
		data, err := os.ReadFile(path)
		must(t, err)
		must(t, json.Unmarshal(data, &g))
		all = append(all, g)
	}
	return all
}

func goldenStore(t testing.TB) *blobstore.Store {
	store, files := memstore.New(), os.DirFS(goldenDir)
	must(t, fs.WalkDir(files, layout.BlobRoot, func(key string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, key)
		must(t, err)
		return store.PutBytes(ctx, key, data)
	}))
	return store
}

var goldenForms = map[string]struct {
	value         any
	config        databus.Config
	limit, shrink int
}{
	"plain":              {value: goldenMessage{Notes: "größe", Thumb: []byte{0, 255}, File: databus.FromBytes([]byte("tiny"))}, limit: 1024},
	"compressed":         {value: goldenMessage{Notes: prose(1, 3000)}, limit: 1024},
	"compressed-snappy":  {value: goldenMessage{Notes: prose(8, 30_000)}, limit: 20_000},
	"attached":           {value: goldenMessage{Thumb: noise(1, 4200)}, limit: 5000},
	"attached-zstd":      {value: goldenMessage{Notes: prose(2, 6000), File: databus.FromBytes([]byte("tiny"))}, limit: 2000},
	"claims":             {value: goldenMessage{Notes: prose(3, 20_000), Thumb: noise(2, 4200), File: databus.FromBytes(noise(3, 2000))}, limit: 1500},
	"claims-zstd":        {value: goldenMessage{File: databus.FromBytes([]byte(prose(4, 3000)))}, config: databus.Config{Compressor: codec.Zstd}, limit: 1024},
	"claims-gzip":        {value: goldenMessage{File: databus.FromBytes([]byte(prose(5, 3000)))}, config: databus.Config{Compressor: codec.Gzip}, limit: 1024},
	"claims-s2":          {value: goldenMessage{File: databus.FromBytes([]byte(prose(6, 3000)))}, config: databus.Config{Compressor: codec.S2}, limit: 1024},
	"stored":             {value: goldenMessage{Fields: manyFields(100)}, limit: 1024},
	"stored-claims":      {value: goldenMessage{Fields: manyFields(100), File: databus.FromBytes(noise(4, 2000))}, limit: 1024},
	"stored-when-shrunk": {value: goldenMessage{Notes: prose(7, 6000)}, limit: 2000, shrink: 600},
	"raw-stored":         {value: noise(5, 2000), config: databus.Config{Serializer: codec.Raw}, limit: 1024},
}

func TestGoldenEnvelopesRestore(t *testing.T) {
	if *writeGolden {
		synctest.Test(t, writeGoldenFiles)
	}
	f, all := setup(t, databus.Config{Store: goldenStore(t)}), readGolden(t)
	if len(all) != len(goldenForms) {
		t.Fatalf("%d golden files for %d forms", len(all), len(goldenForms))
	}
	for _, g := range all {
		m, err := f.Fetch(ctx, &databus.Envelope{ID: g.ID, Type: g.Type, ContentType: g.ContentType, Headers: g.Headers, Body: g.Body})
		must(t, err)
		if got, err := m.Bytes(ctx); err != nil || !bytes.Equal(got, g.Want) {
			t.Errorf("%s: got %.80q, %v", g.ID, got, err)
		}
	}
}

// writeGoldenFiles never replaces a file: what a release wrote must stay readable.
func writeGoldenFiles(t *testing.T) {
	create := func(name string, data []byte) {
		path := filepath.Join(goldenDir, name)
		if _, err := os.Stat(path); err != nil {
			must(t, os.MkdirAll(filepath.Dir(path), 0o755))
			must(t, os.WriteFile(path, data, 0o644))
		}
	}
	for name, form := range goldenForms {
		f := setup(t, form.config)
		e, plain := &databus.Envelope{ID: name, Type: "Scan"}, new(databus.Envelope)
		_, err := f.Fit(ctx, e, form.value, target(form.limit))
		must(t, err)
		if form.shrink > 0 {
			must(t, f.Shrink(ctx, e, target(form.shrink)))
		}
		must(t, f.Plain(ctx, plain, form.value, target(1)))
		data, err := json.MarshalIndent(golden{e.ID, e.Type, e.ContentType, e.Headers, e.Body, plain.Body}, "", "  ")
		must(t, err)
		create(name+".json", append(data, '\n'))
		for _, key := range f.keys() {
			create(key, f.stored(key))
		}
	}
}
