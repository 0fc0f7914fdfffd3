package databus_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/claimbus/claimbus/blobstore"
	_ "github.com/claimbus/claimbus/blobstore/filestore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
)

func allocatedBy(work func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// onDisk keeps the blobs out of the heap.
func onDisk(t *testing.T) *blobstore.Store {
	store, err := blobstore.Open(ctx, t.TempDir())
	must(t, err)
	return store
}

var errNoRoom = errors.New("no room")

// checkBudget runs work with a budget that has room for nothing large, and then
// with one that allows all. work returns what it keeps.
func checkBudget(t *testing.T, most int64, work func(databus.Reserve) (any, error)) {
	t.Helper()
	const small, slack = 1 << 20, 2 << 20
	var err error
	refuse := func(_ context.Context, total int64) error {
		if total > small {
			return errNoRoom
		}
		return nil
	}
	_, _ = work(refuse) // for state that is made once
	allocated := allocatedBy(func() { _, err = work(refuse) })
	if !errors.Is(err, errNoRoom) || allocated > 4*slack {
		t.Errorf("with no room it allocated %d KiB: %v", allocated>>10, err)
	}

	before := liveHeap()
	var reserved int64
	check := func() {
		if live := liveHeap() - before; live > reserved+slack {
			t.Errorf("it holds %d KiB, and reserved %d KiB", live>>10, reserved>>10)
		}
	}
	kept, err := work(func(_ context.Context, total int64) error {
		if total <= reserved {
			t.Errorf("it asked for %d after %d", total, reserved)
		}
		if total > reserved+small {
			check()
		}
		reserved = total
		return nil
	})
	must(t, err)
	check()
	runtime.KeepAlive(kept)
	if reserved > most {
		t.Errorf("it reserved %d KiB, and needs %d KiB at most", reserved>>10, most>>10)
	}
}

const large = 12 << 20

func TestRestoringAsksBeforeItAllocates(t *testing.T) {
	f, data := setup(t, databus.Config{Store: onDisk(t)}), noise(1, large)
	sealed := setup(t, databus.Config{Store: f.store, Cipher: encrypt.Generate()})
	stream, _ := f.fit(upload{File: databus.FromBytes(data)}, 1024)
	moved, _ := f.fit(scan{Thumb: data}, 1024)
	whole, _ := sealed.fit(namedText(prose(1, large)), 1024)
	numbers, _ := f.fit(make([]int, 300_000), 64<<10)
	understated := forge(fmt.Sprintf("size=10;layers=zst:%d", large), codec.Zstd.Compress(nil, make([]byte, large)))

	into := func(newTarget func() any) func(*databus.Message) (any, error) {
		return func(m *databus.Message) (any, error) {
			v := newTarget()
			return v, m.Decode(ctx, v)
		}
	}
	raw := func(m *databus.Message) (any, error) { return m.Bytes(ctx) }
	for name, c := range map[string]struct {
		from     fixture
		envelope *databus.Envelope
		read     func(*databus.Message) (any, error)
		most     int64
	}{
		"a stream as raw JSON":       {f, stream, raw, large * 3 / 2},
		"a stream in a map":          {f, stream, into(func() any { return new(map[string]any) }), large * 3 / 2},
		"a stream as bytes":          {f, stream, into(func() any { return new(struct{ File []byte }) }), large * 9 / 8},
		"a stream as a named type":   {f, stream, into(func() any { return new(struct{ File namedBytes }) }), large * 3},
		"moved bytes":                {f, moved, into(func() any { return new(scan) }), large * 9 / 8},
		"moved bytes in a map":       {f, moved, into(func() any { return new(map[string]any) }), large * 5 / 2},
		"an encrypted body":          {sealed, whole, into(func() any { return new(string) }), large * 9 / 4},
		"numbers into any":           {f, numbers, into(func() any { return new(any) }), 32 << 20},
		"a layer larger than stated": {f, understated, raw, large * 9 / 8},
	} {
		t.Run(name, func(t *testing.T) {
			checkBudget(t, c.most, func(reserve databus.Reserve) (any, error) {
				m, err := c.from.FetchWithin(ctx, c.envelope, reserve)
				if err != nil {
					return nil, err
				}
				v, err := c.read(m)
				return []any{m, v}, err
			})
		})
	}
}

func TestFittingAsksBeforeItAllocates(t *testing.T) {
	f, text := setup(t, databus.Config{Store: onDisk(t)}), prose(1, large)
	sealed := setup(t, databus.Config{Store: f.store, Cipher: encrypt.Generate()})
	quoted, _ := json.Marshal(text)
	lines, zeros := strings.Split(text, "\n"), make([]byte, large)
	fit := func(from fixture, v any, serializer codec.Serializer) func(*databus.Envelope, databus.Target) error {
		return func(e *databus.Envelope, to databus.Target) error {
			to.Serializer = serializer
			_, err := from.Fit(ctx, e, v, to)
			return err
		}
	}
	for name, c := range map[string]struct {
		work func(*databus.Envelope, databus.Target) error
		most int64
	}{
		"text that moves":    {fit(f, scan{Notes: prose(1, 7<<20)}, nil), 9 << 20},
		"bytes that shrink":  {fit(f, scan{Thumb: zeros}, nil), large * 9 / 8},
		"many short values":  {fit(f, lines, nil), large * 2},
		"a raw JSON value":   {fit(f, json.RawMessage(quoted), nil), large * 4},
		"an encrypted body":  {fit(sealed, lines, nil), large * 4},
		"the raw serializer": {fit(f, text, codec.Raw), large * 9 / 8},
		"a plain body":       {func(e *databus.Envelope, to databus.Target) error { return f.Plain(ctx, e, zeros, to) }, large * 3 / 2},
		"a plain body of a pipe": {func(e *databus.Envelope, to databus.Target) error {
			return f.Plain(ctx, e, databus.FromReader(iotest.HalfReader(bytes.NewReader(zeros))), to)
		}, large * 3},
		"a body that shrinks": {func(e *databus.Envelope, to databus.Target) error {
			e.Body = quoted[:7<<20]
			return f.Shrink(ctx, e, to)
		}, 9 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			checkBudget(t, c.most, func(reserve databus.Reserve) (any, error) {
				e, to := new(databus.Envelope), target(256<<10)
				to.Reserve = reserve
				return e, c.work(e, to)
			})
		})
	}
}

func TestAStreamTakesUnderAMegabyte(t *testing.T) {
	const streams, shared = 48, 12 << 20
	f := setup(t, databus.Config{Store: onDisk(t), Cipher: encrypt.Generate()})
	text := bytes.Repeat([]byte(prose(1, 1<<20)), 9)
	e, _ := f.fit(upload{File: databus.FromBytes(text)}, 1024)
	var got upload
	must(t, f.Restore(ctx, e, &got))

	before := liveHeap()
	for range streams {
		r, err := got.File.Open(ctx)
		must(t, err)
		defer r.Close()
		_, err = io.CopyN(io.Discard, r, 200_000)
		must(t, err)
	}
	if each := (liveHeap() - before - shared) / streams; each > 1<<20 {
		t.Errorf("a download takes %d KiB", each>>10)
	}

	before = liveHeap()
	midway, release, done := make(chan bool), make(chan bool), make(chan error)
	for range streams {
		stuck := readerFunc(func([]byte) (int, error) {
			midway <- true
			<-release
			return 0, io.EOF
		})
		go func() {
			_, err := f.Fit(ctx, new(databus.Envelope), databus.FromReader(io.MultiReader(bytes.NewReader(text[:2<<20]), stuck)), target(1024))
			done <- err
		}()
		<-midway
	}
	if each := (liveHeap() - before - shared) / streams; each > 1<<20 {
		t.Errorf("an upload takes %d KiB", each>>10)
	}
	close(release)
	for range streams {
		must(t, <-done)
	}
}

// endless is a store in which each blob is start, then filler for ever.
type endless struct {
	blobstore.Driver
	start, filler []byte
}

func (e endless) Get(context.Context, string, int64) (io.ReadCloser, error) {
	const enough = 64 << 20
	var given int
	filler := readerFunc(func(p []byte) (int, error) {
		if given > enough {
			return 0, blobstore.ErrDenied // fails the test instead of hanging it
		}
		n := copy(p, e.filler[given%len(e.filler):])
		given += n
		return n, nil
	})
	return io.NopCloser(io.MultiReader(bytes.NewReader(e.start), filler)), nil
}

func TestPaddingThatYieldsNothingIsCorrupt(t *testing.T) {
	hex := strings.Repeat("a", 32)
	snappyPadding := append([]byte{0xfe, 0, 0, 1}, make([]byte, 1<<16)...)
	zstdPadding := append([]byte{0x50, 0x2a, 0x4d, 0x18, 0, 0, 1, 0}, make([]byte, 1<<16)...)
	// An empty gzip member, whose header has an extra field.
	gzipPadding := slices.Concat([]byte{0x1f, 0x8b, 8, 4, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, make([]byte, 0xffff), []byte{3, 0}, make([]byte, 8))
	for c, filler := range map[*codec.Compressor][]byte{codec.Snappy: snappyPadding, codec.S2: snappyPadding, codec.Zstd: zstdPadding, codec.Gzip: gzipPadding} {
		f := setup(t, databus.Config{Store: blobstore.New(endless{start: c.Compress(nil, []byte("x")), filler: filler})})
		for _, size := range []int64{1, 100, 1 << 60} { // the last is read on several cores
			body := fmt.Appendf(nil, `["claimbus/1",[{"path":"/File","kind":"stream","size":%d,"digest":%q,"part":%q,"encoding":%q}],{"File":""}]`, size, hex, hex, c.Name())
			var got upload
			must(t, f.Restore(ctx, forge("layers=claims;folder="+folder, body), &got))
			if _, err := readBlob(got.File); !errors.Is(err, databus.ErrCorrupt) || !strings.Contains(err.Error(), "next to nothing") {
				t.Errorf("%s, stated size %d: %v", c.Name(), size, err)
			}
		}
	}
}
