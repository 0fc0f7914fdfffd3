package databus_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

type scan struct {
	ID     string
	Notes  string
	Thumb  []byte
	Fields map[string]string
}

func manyFields(n int) map[string]string {
	fields := map[string]string{}
	for i := range n {
		fields[fmt.Sprint("segment", i)] = databus.Digest([]byte{byte(i), byte(i >> 8)})
	}
	return fields
}

func TestTakesTheFirstStepThatFits(t *testing.T) {
	for name, c := range map[string]struct {
		sent       scan
		plain      bool
		compressed bool
		moved      []string
	}{
		"small":                        {sent: scan{ID: "7"}, plain: true},
		"large values that still fit":  {sent: scan{Notes: prose(1, 20_000), Thumb: noise(1, 20_000)}, plain: true},
		"bytes that fit unless base64": {sent: scan{Thumb: noise(1, 60_000)}},
		"text":                         {sent: scan{Notes: prose(1, 200_000)}, compressed: true},
		"the largest property":         {sent: scan{Notes: prose(1, 10_000), Thumb: noise(1, 100_000)}, moved: []string{"/Thumb"}},
		"two properties":               {sent: scan{Notes: prose(1, 3<<20), Thumb: noise(1, 100_000)}, moved: []string{"/Notes", "/Thumb"}},
		"20,000 properties":            {sent: scan{Fields: manyFields(20_000)}, moved: []string{""}},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, databus.Config{})
			e, report := f.fit(c.sent, 64<<10)
			var moved []string
			for _, claim := range report.Moved {
				moved = append(moved, claim.Path)
			}
			if report.Compressed != c.compressed || !slices.Equal(moved, c.moved) || len(f.keys()) != len(moved) {
				t.Fatalf("report %+v, keys %v", report, f.keys())
			}
			var foreign, got scan
			if err := json.Unmarshal(e.Body, &foreign); c.plain != (err == nil) || c.plain && !reflect.DeepEqual(foreign, c.sent) {
				t.Fatalf("a foreign reader must get all of a plain body, and fail on any other: %v", err)
			}
			must(t, f.Restore(ctx, e, &got))
			if !reflect.DeepEqual(got, c.sent) {
				t.Fatal("the message changed")
			}
		})
	}
}

type (
	namedBytes []byte
	namedText  string
	// Embedded is exported so that its fields are promoted.
	Embedded struct{ Deep string }
	// wrapped has marshalers of its own, which hide its text from ours.
	wrapped struct{ text string }
)

func (w wrapped) MarshalJSON() ([]byte, error) { return json.Marshal([]string{w.text}) }

func (w *wrapped) UnmarshalJSON(data []byte) error {
	var list [1]string
	err := json.Unmarshal(data, &list)
	w.text = list[0]
	return err
}

// defaulted decodes its own fields, which our hooks then do not see.
type defaulted struct{ Text string }

func (d *defaulted) UnmarshalJSON(data []byte) error {
	type plain defaulted
	return json.Unmarshal(data, (*plain)(d))
}

type everything struct {
	Embedded
	Text      string `json:"a/b~c,omitempty"`
	Quoted    string `json:",string"`
	Bytes     []byte
	Pointer   *string
	Any       any
	Named     namedBytes
	NamedText namedText
	Raw       json.RawMessage
	Wrapped   wrapped
	Defaulted defaulted
	List      []string
	Map       map[string][]byte
	Nested    *everything
}

var (
	sizes = rapid.OneOf(rapid.IntRange(0, 40), rapid.IntRange(0, 40), rapid.IntRange(4090, 4100), rapid.IntRange(0, 40_000))
	texts = rapid.Custom(func(t *rapid.T) string {
		return rapid.String().Draw(t, "start") + prose(rapid.Byte().Draw(t, "seed"), sizes.Draw(t, "size"))
	})
	byteses = rapid.Custom(func(t *rapid.T) []byte { return noise(rapid.Byte().Draw(t, "seed"), sizes.Draw(t, "size")) })
)

func drawEverything(t *rapid.T, depth int) *everything {
	text := func() string { return texts.Draw(t, "text") }
	raw, _ := json.Marshal(text())
	v := &everything{
		Embedded: Embedded{text()}, Text: text(), Quoted: text(), Bytes: byteses.Draw(t, "bytes"), Pointer: new(text()),
		Named: byteses.Draw(t, "named"), NamedText: namedText(text()), Raw: raw, Wrapped: wrapped{text()},
		List: rapid.SliceOfN(texts, 0, 3).Draw(t, "list"), Map: rapid.MapOfN(texts, byteses, 0, 2).Draw(t, "map"),
	}
	if rapid.Bool().Draw(t, "hidden from the hooks") {
		v.Defaulted.Text = text()
		v.Any = rapid.SampledFrom([]any{text(), []any{text(), 1.5}, map[string]any{"": text()}}).Draw(t, "any")
	}
	if depth > 0 && rapid.Bool().Draw(t, "nested") {
		v.Nested = drawEverything(t, depth-1)
	}
	return v
}

func TestAnyValueFitsAnyLimitAndComesBackEqual(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		compressors := []*codec.Compressor{nil, nil, codec.Zstd, codec.Snappy, codec.S2, codec.Gzip}
		f := setup(t, databus.Config{Compressor: rapid.SampledFrom(compressors).Draw(t, "compressor")})
		sent := drawEverything(t, 1)
		before, _ := json.Marshal(sent)
		e, _ := f.fit(sent, rapid.IntRange(600, 150_000).Draw(t, "limit"))
		if lower := rapid.IntRange(600, 150_000).Draw(t, "lower limit"); lower < sizeOf(e) {
			must(t, f.Shrink(ctx, e, target(lower)))
			if sizeOf(e) > lower {
				t.Fatalf("shrunk to %d bytes", sizeOf(e))
			}
		}

		got := new(everything)
		must(t, f.Restore(ctx, e, got))
		if after, _ := json.Marshal(sent); !bytes.Equal(after, before) {
			t.Fatalf("the sender's value changed")
		}
		if !reflect.DeepEqual(got, sent) {
			t.Fatalf("the message changed")
		}
	})
}

func TestValuesAtTheTop(t *testing.T) {
	f := setup(t, databus.Config{})
	data, text := noise(1, 100_000), prose(1, 2<<20)
	var gotData []byte
	var gotText string
	e, _ := f.fit(data, 1024)
	must(t, f.Restore(ctx, e, &gotData))
	e, _ = f.fit(text, 1024)
	must(t, f.Restore(ctx, e, &gotText))
	if !bytes.Equal(gotData, data) || gotText != text {
		t.Fatal("the message changed")
	}
}

func TestRawBodiesShareNoMemory(t *testing.T) {
	f := setup(t, databus.Config{Serializer: codec.Raw})
	// The first would pass for claims if the header did not say that it is plain.
	for _, want := range []string{`["claimbus/1",[],0]`, "", prose(1, 10_000), string(noise(1, 50_000))} {
		sent := []byte(want)
		e, _ := f.fit(sent, 8<<10)
		clear(sent)
		for range 2 {
			var got []byte
			must(t, f.Restore(ctx, e, &got))
			if string(got) != want {
				t.Fatalf("%d bytes changed", len(want))
			}
			clear(got)
		}
	}
}

func TestAHandlerCannotChangeAnAttachment(t *testing.T) {
	f := setup(t, databus.Config{})
	e, _ := f.fit(scan{Thumb: noise(1, 60_000)}, 64<<10)
	var got scan
	must(t, f.Restore(ctx, e, &got))
	clear(got.Thumb)
	must(t, f.Restore(ctx, e, &got))
}

func TestKeysAreIdempotent(t *testing.T) {
	f := setup(t, databus.Config{})
	send := func(seed byte) *databus.Envelope {
		e := &databus.Envelope{ID: "scan-7"}
		_, err := f.Fit(ctx, e, scan{Thumb: noise(seed, 9000)}, target(1024))
		must(t, err)
		return e
	}
	first := send(1)
	if send(1); len(f.keys()) != 1 {
		t.Fatalf("a repeat made a second blob: %v", f.keys())
	}
	send(2)
	var got scan
	must(t, f.Restore(ctx, first, &got))
	if !bytes.Equal(got.Thumb, noise(1, 9000)) || len(f.keys()) != 2 {
		t.Fatal("other content under the same ID overwrote the first")
	}
	if _, id, ok := layout.ParseBlobKey(f.keys()[0]); !ok || id != databus.MessageUUID("scan-7") || id.Version() != 5 {
		t.Fatalf("key %s", f.keys()[0])
	}
}

type (
	cycle struct{ Next *cycle }
	image databus.Blob
)

func TestBadValuesAreRefusedByPath(t *testing.T) {
	loop := new(cycle)
	loop.Next = loop
	for name, c := range map[string]struct {
		value any
		want  string
	}{
		"short bad text": {scan{Fields: map[string]string{"x": "\xff"}}, "/Fields/x"},
		"long bad text":  {scan{Notes: prose(1, 9000) + "\xff"}, "/Notes"},
		"channel":        {map[string]any{"events": make(chan int)}, "/events"},
		"NaN":            {struct{ Score []float64 }{[]float64{1, math.NaN()}}, "/Score/1"},
		"cycle":          {loop, "cycle"},
		"missing file":   {upload{File: databus.FromFile("no-such-file")}, "/File"},
		"folder":         {upload{File: databus.FromFile(".")}, "/File"},
		"nil reader":     {upload{File: databus.FromReader(nil)}, "/File"},
		"derived Blob":   {struct{ Scan image }{image(databus.FromBytes([]byte("x")))}, "/Scan"},
		"embedded Blob":  {struct{ databus.Blob }{databus.FromBytes([]byte("x"))}, "named field"},
	} {
		f := setup(t, databus.Config{})
		_, err := f.Fit(ctx, new(databus.Envelope), c.value, target(1024))
		if err == nil || !strings.Contains(err.Error(), c.want) || len(err.Error()) > 1000 {
			t.Errorf("%s: got %.1000v, want %q in it", name, err, c.want)
		}
	}
}

func TestLimitsAreRefusedOnBothSides(t *testing.T) {
	lax := setup(t, databus.Config{})
	strict := setup(t, databus.Config{Store: lax.store, MaxMemory: 1 << 20})
	for _, sent := range []scan{{Notes: strings.Repeat("a", 4<<20)}, {Thumb: noise(1, 2<<20)}, {Fields: manyFields(40_000)}} {
		if _, err := strict.Fit(ctx, new(databus.Envelope), sent, target(64<<10)); !errors.Is(err, databus.ErrTooLarge) {
			t.Errorf("sending: %v", err)
		}
		e, _ := lax.fit(sent, 64<<10)
		if err := strict.Restore(ctx, e, new(scan)); !errors.Is(err, databus.ErrTooLarge) {
			t.Errorf("restoring: %v", err)
		}
	}

	e := &databus.Envelope{Headers: map[string]string{"note": prose(1, 2000)}}
	if _, err := lax.Fit(ctx, e, scan{}, target(1024)); !errors.Is(err, databus.ErrTooLarge) || !strings.Contains(err.Error(), "headers") {
		t.Errorf("large headers: %v", err)
	}
	blobs := slices.Repeat([]databus.Blob{databus.FromBytes(noise(1, 2000))}, databus.MaxClaims+1)
	if _, err := lax.Fit(ctx, new(databus.Envelope), blobs, target(1024)); !errors.Is(err, databus.ErrTooLarge) {
		t.Errorf("too many Blobs: %v", err)
	}
}

func TestValuesAtTheTopThatStayInline(t *testing.T) {
	f, text := setup(t, databus.Config{}), prose(1, 5000)
	for _, sent := range []any{text, []byte(text), databus.FromBytes([]byte(text))} {
		e, _ := f.fit(sent, 64<<10)
		var got any
		must(t, f.Restore(ctx, e, &got))
		if got != text && got != base64.StdEncoding.EncodeToString([]byte(text)) {
			t.Errorf("a %T changed", sent)
		}
	}
}

func TestStructsThatTheStandardLibraryForgives(t *testing.T) {
	type sloppy struct {
		sync.Mutex
		time.Duration
		Count int `json:"n,omitEmpty"` //nolint:staticcheck // a common slip
		Notes string
	}
	f, sent := setup(t, databus.Config{}), &sloppy{Duration: time.Second, Count: 2, Notes: prose(1, 9000)}
	for _, limit := range []int{1024, 64 << 10} {
		e, _ := f.fit(sent, limit)
		got := new(sloppy)
		must(t, f.Restore(ctx, e, got))
		if !reflect.DeepEqual(got, sent) {
			t.Errorf("got %+.40v", got)
		}
	}
}
