package codec_test

import (
	"bytes"
	stdjson "encoding/json"
	"io"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/codec"
)

func TestCompressors(t *testing.T) {
	text := []byte(strings.Repeat("the quick brown fox; ", 100_000))
	for _, c := range []*codec.Compressor{codec.Zstd, codec.Snappy, codec.S2, codec.Gzip} {
		t.Run(c.Name(), func(t *testing.T) {
			if codec.CompressorNamed(c.Name()) != c {
				t.Fatal("not found by its name")
			}
			// Later rounds reuse pooled state, also after the failures below.
			for _, data := range [][]byte{text, nil, text[:1], text} {
				packed := c.Compress(nil, data)
				if got, err := c.Decompress(packed, len(data)); err != nil || !bytes.Equal(got, data) {
					t.Fatalf("%d bytes came back as %d: %v", len(data), len(got), err)
				}
				var stream bytes.Buffer
				w := c.NewWriter(&stream)
				if _, err := w.Write(data); err != nil || w.Close() != nil {
					t.Fatal(err)
				}
				r, err := c.NewReader(&stream)
				if err != nil {
					t.Fatal(err)
				}
				if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, data) || r.Close() != nil {
					t.Fatalf("a stream of %d bytes came back as %d: %v", len(data), len(got), err)
				}
				for _, size := range []int{len(data) / 2, len(data) + 1} {
					if _, err := c.Decompress(packed, size); err == nil && size != len(data) {
						t.Fatalf("%d bytes passed for %d", len(data), size)
					}
				}
			}
		})
	}
}

func TestParallelStreams(t *testing.T) {
	var text []byte
	for n := range 400_000 {
		text = strconv.AppendInt(append(text, " line "...), int64(n), 10)
	}
	for _, c := range []*codec.Compressor{codec.Zstd, codec.Snappy, codec.S2, codec.Gzip} {
		var stream bytes.Buffer
		w := c.NewParallelWriter(&stream)
		if _, err := w.Write(text); err != nil || w.Close() != nil {
			t.Fatal(err)
		}
		read := func(packed []byte, most int) ([]byte, error) {
			r, err := c.NewParallelReader(bytes.NewReader(packed))
			if err != nil {
				return nil, err
			}
			defer r.Close()
			return io.ReadAll(io.LimitReader(r, int64(most)))
		}
		for _, most := range []int{len(text) + 1, 10} {
			if got, err := read(stream.Bytes(), most); err != nil || !bytes.Equal(got, text[:min(most, len(text))]) {
				t.Errorf("%s: read %d bytes of %d: %v", c.Name(), len(got), most, err)
			}
		}
		if got, err := read(stream.Bytes()[:stream.Len()-100], len(text)); err == nil || !bytes.HasPrefix(text, got) {
			t.Errorf("%s: a cut stream gave %d bytes and %v", c.Name(), len(got), err)
		}
	}
}

func TestJSONAgreesWithTheStandardLibrary(t *testing.T) {
	type inner struct{ N int64 }
	type message struct {
		inner
		Renamed string `json:"r,omitempty"`
		Quoted  int    `json:",string"`
		Wait    time.Duration
		At      time.Time
		Nil     []int
		Array   [2]byte
		Keys    map[int]string
	}
	sent := message{inner: inner{1 << 60}, Quoted: 7, Wait: time.Second, At: time.Unix(1e9, 5).UTC(), Keys: map[int]string{2: "b", 1: "a"}}
	want, _ := stdjson.Marshal(sent)
	got, err := codec.JSON.Marshal(sent)
	if err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %s, %v; want %s", got, err, want)
	}
	var received message
	if err := codec.JSON.Unmarshal(bytes.Replace(got, []byte("Wait"), []byte("wait"), 1), &received); err != nil || !reflect.DeepEqual(received, sent) {
		t.Fatalf("got %+v, %v", received, err)
	}
}

func TestRawRefusesOtherTypes(t *testing.T) {
	if _, err := codec.Raw.Marshal(7); err == nil || !strings.Contains(err.Error(), "int") {
		t.Fatal(err)
	}
	if err := codec.Raw.Unmarshal(nil, new(int)); err == nil {
		t.Fatal("decoded into an int")
	}
}
