package transport_test

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"runtime"
	"testing"

	"github.com/claimbus/claimbus/bus/transport"
)

var golden = transport.Envelope{
	ID: "order-7", Type: "Order", ContentType: "application/json",
	Headers: map[string]string{"tenant": "Åre", "raw\x00": "\xff\xfe", "": ""},
	Body:    []byte(`{"n":1}`),
}

func sameEnvelope(a, b transport.Envelope) bool {
	return a.ID == b.ID && a.Type == b.Type && a.ContentType == b.ContentType &&
		maps.Equal(a.Headers, b.Headers) && bytes.Equal(a.Body, b.Body)
}

func TestFrameGolden(t *testing.T) {
	for name, got := range map[string]string{
		"testdata/frame-v1.bin": string(transport.Frame(&golden)),
		"testdata/frame-v1.txt": transport.FrameText(&golden),
	} {
		if want, err := os.ReadFile(name); err != nil || got != string(want) {
			t.Errorf("%s: got %q, want %q (%v)", name, got, want, err)
		}
	}
}

func TestFrameSizeDoesNotAllocate(t *testing.T) {
	if n := testing.AllocsPerRun(10, func() { transport.FrameTextSize(&golden) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestUnframeForeign(t *testing.T) {
	for _, body := range []string{"", `{"n":1}`, "\x89CLB", "iUNM", "aGVsbG8="} {
		want := transport.Envelope{Body: []byte(body)}
		if e, framed, err := transport.Unframe([]byte(body)); framed || err != nil || !sameEnvelope(e, want) {
			t.Errorf("Unframe(%q) = %+v, %v, %v", body, e, framed, err)
		}
		if e, framed, err := transport.UnframeText(body); framed || err != nil || !sameEnvelope(e, want) {
			t.Errorf("UnframeText(%q) = %+v, %v, %v", body, e, framed, err)
		}
	}
}

func TestUnframeDamaged(t *testing.T) {
	frame, text := transport.Frame(&golden), transport.FrameText(&golden)
	twice := transport.Frame(&transport.Envelope{Headers: map[string]string{"a": "", "b": ""}})
	damaged := [][]byte{append(bytes.Clone(frame), 0), bytes.Replace(twice, []byte("b"), []byte("a"), 1)}
	for n := 6; n < len(frame); n++ {
		damaged = append(damaged, frame[:n])
	}
	for _, data := range damaged {
		if e, framed, err := transport.Unframe(data); !framed || err == nil || !bytes.Equal(e.Body, data) {
			t.Errorf("Unframe(%q) = %+v, %v, %v", data, e, framed, err)
		}
	}
	for n := 8; n < len(text); n++ {
		if e, framed, err := transport.UnframeText(text[:n]); !framed || err == nil || string(e.Body) != text[:n] {
			t.Errorf("UnframeText(%q) = %+v, %v, %v", text[:n], e, framed, err)
		}
	}
}

func TestUnframeNewerVersion(t *testing.T) {
	if _, framed, err := transport.Unframe([]byte("\x89CLBUS\x02anything")); !framed || !errors.Is(err, transport.ErrNewerFormat) {
		t.Errorf("got %v, %v", framed, err)
	}
}

func TestUnframeDoesNotTrustTheHeaderCount(t *testing.T) {
	data := append([]byte("\x89CLBUS\x01"), make([]byte, 8<<20)...)
	data[7+3*4+1] = 0x70 // 7 million headers
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _, err := transport.Unframe(data)
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 1<<20 {
		t.Errorf("allocated %d bytes, error %v", used, err)
	}
}

func FuzzFrame(f *testing.F) {
	f.Add("", "", "", "", []byte{})
	f.Add("id", "Type", "\x00name", "\xff", transport.Frame(&golden))
	f.Fuzz(func(t *testing.T, id, kind, name, value string, body []byte) {
		want := transport.Envelope{ID: id, Type: kind, ContentType: value, Headers: map[string]string{name: value, id: kind}, Body: body}
		frame, text := transport.Frame(&want), transport.FrameText(&want)
		if len(frame) != transport.FrameSize(&want) || len(text) != transport.FrameTextSize(&want) {
			t.Errorf("the sizes are not %d and %d", len(frame), len(text))
		}
		if got, framed, err := transport.Unframe(frame); !framed || err != nil || !sameEnvelope(got, want) {
			t.Errorf("Unframe = %+v, %v, %v", got, framed, err)
		}
		if got, framed, err := transport.UnframeText(text); !framed || err != nil || !sameEnvelope(got, want) {
			t.Errorf("UnframeText = %+v, %v, %v", got, framed, err)
		}
	})
}

func FuzzUnframe(f *testing.F) {
	f.Add(transport.Frame(&golden))
	f.Add([]byte(transport.FrameText(&golden)))
	f.Fuzz(func(t *testing.T, data []byte) {
		e, framed, err := transport.Unframe(data)
		if framed && err == nil {
			if transport.FrameSize(&e) != len(data) {
				t.Errorf("%+v does not account for %d bytes", e, len(data))
			}
		} else if !bytes.Equal(e.Body, data) {
			t.Error("Unframe lost the bytes")
		}
		if e, framed, err = transport.UnframeText(string(data)); (!framed || err != nil) && !bytes.Equal(e.Body, data) {
			t.Error("UnframeText lost the bytes")
		}
	})
}

func TestFrameHeaderOfEveryStart(t *testing.T) {
	frame := transport.Frame(&transport.Envelope{ID: "id", Headers: map[string]string{"a": "1", "group": "g", "z": ""}, Body: []byte("body")})
	for name, want := range map[string]string{"a": "1", "group": "g", "z": "", "absent": ""} {
		for n := range len(frame) + 1 {
			got, known := transport.FrameHeader(frame[:n], name)
			if known && got != want || !known && n >= len(frame)-len("body") {
				t.Errorf("%s in %d bytes: got %q, %v", name, n, got, known)
			}
		}
	}
	if got, known := transport.FrameHeader([]byte("not a frame"), "a"); got != "" || !known {
		t.Errorf("got %q, %v", got, known)
	}
}
