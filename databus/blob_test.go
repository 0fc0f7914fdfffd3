package databus_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
)

type upload struct {
	Name string
	File databus.Blob
}

func writeFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestBlobsOfEverySourceAndSize(t *testing.T) {
	const limit = 8 << 10
	for _, size := range []int{0, 1, 513, limit - 1, limit, limit + 1, 70_000, 9 << 20} {
		for _, data := range [][]byte{noise(1, size), []byte(prose(1, size))} {
			for source, blob := range map[string]databus.Blob{
				"bytes":  databus.FromBytes(data),
				"file":   databus.FromFile(writeFile(t, data)),
				"reader": databus.FromReader(iotest.DataErrReader(bytes.NewReader(data))),
			} {
				f := setup(t, databus.Config{})
				got := upload{File: blob}
				// Sent twice, then sent on as it was received.
				for _, next := range []func() upload{func() upload { return got }, func() upload { return upload{File: blob} }, func() upload { return got }} {
					e, _ := f.fit(next(), limit)
					must(t, f.Restore(ctx, e, &got))
					if read, err := readBlob(got.File); err != nil || !bytes.Equal(read, data) || got.File.Size() != int64(len(data)) {
						t.Fatalf("%d bytes from %s came back as %d: %v", len(data), source, len(read), err)
					}
				}
				isNote := func(key string) bool { return strings.HasSuffix(key, ".forward") }
				stored := len(slices.DeleteFunc(f.keys(), isNote))
				if size <= 513 && stored != 0 || size > limit && stored != 3 {
					t.Fatalf("%d bytes from %s made %d blobs", size, source, stored)
				}
			}
		}
	}
}

func TestAnAbsentBlobStaysAbsent(t *testing.T) {
	f := setup(t, databus.Config{})
	var absent, empty upload
	e, _ := f.fit(upload{}, 1024)
	must(t, f.Restore(ctx, e, &absent))
	e, _ = f.fit(upload{File: databus.FromBytes(nil)}, 1024)
	must(t, f.Restore(ctx, e, &empty))
	if !absent.File.IsZero() || empty.File.IsZero() {
		t.Fatalf("absent %v, empty %v", absent.File.IsZero(), empty.File.IsZero())
	}
}

func TestTheReceiverMayHaveOtherTypes(t *testing.T) {
	f, data := setup(t, databus.Config{}), noise(1, 50_000)
	e, _ := f.fit(upload{Name: "n", File: databus.FromBytes(data)}, 1024)

	var asBytes struct{ File []byte }
	var asMap map[string]any
	must(t, f.Restore(ctx, e, &asBytes))
	must(t, f.Restore(ctx, e, &asMap))
	if !bytes.Equal(asBytes.File, data) || asMap["File"] != base64.StdEncoding.EncodeToString(data) {
		t.Fatal("a stream arrived empty")
	}

	must(t, f.store.Delete(ctx, f.keys()...))
	var without struct{ Name string }
	var lazy upload
	must(t, f.Restore(ctx, e, &without)) // neither fetches the blob
	must(t, f.Restore(ctx, e, &lazy))
	if _, err := readBlob(lazy.File); without.Name != "n" || !errors.Is(err, blobstore.ErrNotFound) {
		t.Fatalf("%+v, %v", without, err)
	}

	e, _ = f.fit(struct{ File []byte }{data}, 1024)
	must(t, f.Restore(ctx, e, &lazy))
	if read, _ := readBlob(lazy.File); !bytes.Equal(read, data) {
		t.Fatal("bytes did not arrive as a Blob")
	}
}

func TestASourceThatFailsHalfWayStoresNothing(t *testing.T) {
	for _, cause := range []error{errors.New("disk on fire"), io.ErrUnexpectedEOF} {
		for _, start := range [][]byte{nil, noise(1, 2000), noise(1, 1<<20), []byte(prose(1, 1<<20))} {
			f := setup(t, databus.Config{})
			sent := upload{File: databus.FromReader(io.MultiReader(bytes.NewReader(start), iotest.ErrReader(cause)))}
			_, err := f.Fit(ctx, new(databus.Envelope), sent, target(1024))
			if !errors.Is(err, cause) || !strings.Contains(err.Error(), "/File") || len(f.keys()) > 0 {
				t.Fatalf("after %d bytes: %v, keys %v", len(start), err, f.keys())
			}
			if _, err = f.Fit(ctx, new(databus.Envelope), sent, target(1024)); err == nil || !strings.Contains(err.Error(), "only once") {
				t.Fatalf("the rest of a half-read source was sent: %v", err)
			}
		}
	}
}

func TestAStuckSourceObeysTheContext(t *testing.T) {
	for _, start := range []int{0, 2000, 1 << 20} {
		synctest.Test(t, func(t *testing.T) {
			stuck, w := io.Pipe()
			defer w.Close()
			brief, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			sent := upload{File: databus.FromReader(io.MultiReader(bytes.NewReader(noise(1, start)), stuck))}
			if _, err := setup(t, databus.Config{}).Fit(brief, new(databus.Envelope), sent, target(1024)); !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
		})
	}
}

// meddling runs a step in the middle of each put.
type meddling struct {
	blobstore.Driver
	step func()
}

func (m meddling) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	m.step()
	return m.Driver.Put(ctx, key, r, size)
}

func TestAFileThatChangesDuringItsSendIsRefused(t *testing.T) {
	for _, data := range [][]byte{noise(1, 50_000), []byte(prose(1, 50_000))} {
		path := writeFile(t, data)
		store := blobstore.New(meddling{memstore.New().Driver(), func() { _ = os.Truncate(path, 40_000) }})
		_, err := setup(t, databus.Config{Store: store}).Fit(ctx, new(databus.Envelope), upload{File: databus.FromFile(path)}, target(1024))
		if err == nil || !strings.Contains(err.Error(), "changed while") {
			t.Fatal(err)
		}
	}
}

// failingOnce loses its first put half-way.
type failingOnce struct {
	blobstore.Driver
	failed bool
}

func (f *failingOnce) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if f.failed {
		return f.Driver.Put(ctx, key, r, size)
	}
	f.failed = true
	_, _ = io.CopyN(io.Discard, r, 100_000)
	return blobstore.ErrUnavailable
}

func TestProgressOnlyGrowsThroughARetriedUpload(t *testing.T) {
	for _, data := range [][]byte{noise(1, 2<<20), []byte(prose(1, 2<<20))} {
		driver := &failingOnce{Driver: memstore.New().Driver()}
		f := setup(t, databus.Config{Store: blobstore.New(driver)})
		var last int64
		e, _ := f.fit(upload{File: databus.FromFileWithProgress(writeFile(t, data), func(bytes int64) {
			if bytes <= last {
				t.Errorf("the progress went from %d to %d", last, bytes)
			}
			last = bytes
		})}, 1024)
		var got upload
		must(t, f.Restore(ctx, e, &got))
		restored, err := readBlob(got.File)
		if err != nil || !bytes.Equal(restored, data) || !driver.failed || last != int64(len(data)) {
			t.Errorf("got %d of %d bytes (%v), and the progress ended at %d", len(restored), len(data), err, last)
		}
	}
}

func TestADamagedBlobNeverEndsCleanly(t *testing.T) {
	long := bytes.Repeat([]byte(prose(1, 1<<20)), 9) // which is decompressed in parallel
	for name, damage := range map[string]func([]byte) []byte{
		"emptied":   func([]byte) []byte { return nil },
		"shortened": func(b []byte) []byte { return b[:len(b)-1] },
		"halved":    func(b []byte) []byte { return b[:len(b)/2] },
		"flipped":   func(b []byte) []byte { b[len(b)/2] ^= 1; return b },
		"doubled":   func(b []byte) []byte { return append(b, b...) },
	} {
		for _, data := range [][]byte{noise(1, 200_000), []byte(prose(1, 2<<20)), long} {
			f := setup(t, databus.Config{})
			streamed, _ := f.fit(upload{File: databus.FromBytes(data)}, 1024)
			eager, _ := f.fit(scan{Thumb: data}, 1024)
			for _, key := range f.keys() {
				must(t, f.store.PutBytes(ctx, key, damage(f.stored(key))))
			}

			var got upload
			must(t, f.Restore(ctx, streamed, &got))
			r, err := got.File.Open(ctx)
			must(t, err)
			_, exact := io.ReadFull(r, make([]byte, got.File.Size()))
			must(t, r.Close())
			dir := t.TempDir()
			for _, err := range []error{exact, got.File.SaveTo(ctx, filepath.Join(dir, "out")), f.Restore(ctx, eager, new(scan))} {
				if !errors.Is(err, databus.ErrCorrupt) || errors.Is(err, io.EOF) {
					t.Errorf("%s: %v", name, err)
				}
			}
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("%s: SaveTo left %v", name, left)
			}
		}
	}
}

// cutting ends each download after some bytes.
type cutting struct{ blobstore.Driver }

func (c cutting) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	r, err := c.Driver.Get(ctx, key, offset)
	if err != nil || offset > 100_000 {
		return r, err
	}
	return io.NopCloser(io.MultiReader(io.LimitReader(r, 60_000), iotest.ErrReader(io.ErrUnexpectedEOF))), nil
}

func TestADownloadThatIsCutTwiceGivesTheExactBytes(t *testing.T) {
	f, text := setup(t, databus.Config{Store: blobstore.New(cutting{memstore.New().Driver()})}), prose(1, 2<<20)
	e, _ := f.fit(scan{Notes: text}, 1024)
	var got scan
	must(t, f.Restore(ctx, e, &got))
	if got.Notes != text {
		t.Fatal("the text changed")
	}
}

// validated decodes its own fields, as types with defaults or checks do.
type validated struct {
	Pages int
	File  databus.Blob
}

func (v *validated) UnmarshalJSON(data []byte) error {
	type plain validated
	return json.Unmarshal(data, (*plain)(v))
}

func TestABlobStaysAStreamBehindAnUnmarshaler(t *testing.T) {
	f, data := setup(t, databus.Config{MaxMemory: 10_000}), noise(1, 1<<20)
	e, _ := f.fit(map[string]any{"File": databus.FromBytes(data), "Ignored": databus.FromBytes(data), "Pages": 3}, 1024)
	var got validated
	must(t, f.Restore(ctx, e, &got))
	if read, err := readBlob(got.File); err != nil || !bytes.Equal(read, data) || got.Pages != 3 {
		t.Fatal(err)
	}
	var mismatched struct {
		Pages         string
		File, Ignored databus.Blob
	}
	if err := f.Restore(ctx, e, &mismatched); err == nil || !strings.Contains(err.Error(), "Pages") || errors.Is(err, databus.ErrTooLarge) {
		t.Fatal(err)
	}
}

func TestPipesWithOneProducer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, toOut := io.Pipe()
		errs, toErrs := io.Pipe()
		go func() {
			_, _ = io.MultiWriter(toOut, toErrs).Write(noise(1, 200_000))
			_, _ = toOut.Close(), toErrs.Close()
		}()
		if _, report := setup(t, databus.Config{}).fit([]databus.Blob{databus.FromReader(out), databus.FromReader(errs)}, 1024); report.Size < 400_000 {
			t.Fatalf("%+v", report)
		}
	})
}

func TestTinyStreamsOfUnknownLengthStayInTheMessage(t *testing.T) {
	f, stream := setup(t, databus.Config{}), func(data []byte) databus.Blob {
		return databus.FromReader(iotest.OneByteReader(bytes.NewReader(data)))
	}
	e, report := f.fit([]databus.Blob{stream(nil), stream([]byte("tiny")), stream(noise(1, 5000))}, 2048)
	var got []databus.Blob
	must(t, f.Restore(ctx, e, &got))
	if tiny, _ := readBlob(got[1]); string(tiny) != "tiny" || got[0].Size() != 0 || len(report.Moved) != 1 || len(f.keys()) != 1 {
		t.Fatalf("%q, %+v", tiny, report)
	}
}
