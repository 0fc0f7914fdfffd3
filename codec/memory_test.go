package codec_test

import (
	"bytes"
	"io"
	"runtime"
	"strconv"
	"testing"

	"github.com/claimbus/claimbus/codec"
)

func TestACompressorHoldsNoMoreThanItSays(t *testing.T) {
	var text []byte
	for n := range 250_000 {
		text = strconv.AppendInt(append(text, " line "...), int64(n), 10)
	}
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, c := range []*codec.Compressor{codec.Zstd, codec.Snappy, codec.S2, codec.Gzip} {
		packed := c.Compress(nil, text)
		before := live()
		w := c.NewWriter(io.Discard)
		_, _ = w.Write(text)
		writer := live() - before
		_ = w.Close()

		before = live()
		r, err := c.NewReader(bytes.NewReader(packed))
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.CopyN(io.Discard, r, int64(len(text)-1))
		reader := live() - before
		_ = r.Close()
		t.Logf("%s: a writer holds %d KiB, and a reader %d KiB", c.Name(), writer>>10, reader>>10)
		if max(writer, reader) > c.Memory() {
			t.Errorf("%s says %d KiB", c.Name(), c.Memory()>>10)
		}
		runtime.KeepAlive(packed)
	}
	runtime.KeepAlive(text)
}

func TestCompressIntoStopsWhenItIsFull(t *testing.T) {
	text := bytes.Repeat([]byte("the quick brown fox; "), 50_000)
	for _, c := range []*codec.Compressor{codec.Zstd, codec.Snappy, codec.S2, codec.Gzip} {
		want := c.Compress(nil, text)
		room := make([]byte, len(want))
		if _, fits := c.CompressInto(room[:len(want)-1], text); fits {
			t.Errorf("%s: it fits in a byte less", c.Name())
		}
		if n, fits := c.CompressInto(room, text); !fits || !bytes.Equal(room[:n], want) {
			t.Errorf("%s: %d of %d bytes", c.Name(), n, len(want))
		}
	}
}
