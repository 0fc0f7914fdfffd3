package delivery

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

func packed[W io.WriteCloser](newWriter func(io.Writer) W, data []byte) []byte {
	var out bytes.Buffer
	w := newWriter(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func TestUnpack(t *testing.T) {
	text := []byte(strings.Repeat("claim check ", 10_000))
	gzipped := packed(gzip.NewWriter, text)
	for encoding, body := range map[string][]byte{
		"gzip": gzipped, "GZIP": gzipped, "gzip:UTF-8": gzipped, "gzip, utf-8": gzipped,
		"deflate":       packed(zlib.NewWriter, text),
		"zstd":          codec.Zstd.Compress(nil, text),
		"gzip, deflate": packed(zlib.NewWriter, gzipped),
		"UTF-8":         text, "identity": text,
	} {
		reserved := int64(len(body))
		got, err := unpack(t.Context(), encoding, body, int64(len(text)), func(_ context.Context, total int64) error {
			reserved = max(reserved, total)
			return nil
		})
		if err != nil || !bytes.Equal(got, text) || reserved < int64(len(text)) {
			t.Errorf("%s: %d bytes, %d reserved, %v", encoding, len(got), reserved, err)
		}
	}

	allow := func(context.Context, int64) error { return nil }
	if _, err := unpack(t.Context(), "gzip", gzipped, int64(len(text))-1, allow); !errors.Is(err, databus.ErrTooLarge) {
		t.Errorf("one byte over the limit: %v", err)
	}
	for encoding, body := range map[string][]byte{"gzip": gzipped[:len(gzipped)-3], "deflate": text, "br": text} {
		if _, err := unpack(t.Context(), encoding, body, 1<<20, allow); err == nil || !strings.Contains(err.Error(), encoding) {
			t.Errorf("%s: %v", encoding, err)
		}
	}
}
