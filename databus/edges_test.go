package databus_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
)

type (
	selfPointer *selfPointer
	anything    interface{}
	selfEmbed   struct {
		*selfEmbed
		Skipped *selfEmbed `json:"-"`
		N       int
	}
	// verbatim marshals to its own text, whatever that is.
	verbatim  string
	panicking struct{}
	failing   struct{}
	// byPointer has a marshaler only where it has an address.
	byPointer struct{ Value any }
	// sameKey makes all of a map's names alike.
	sameKey int
)

func (v verbatim) MarshalJSON() ([]byte, error) { return []byte(v), nil }
func (panicking) MarshalJSON() ([]byte, error)  { panic("boom") }
func (*panicking) UnmarshalJSON([]byte) error   { panic("boom") }
func (failing) MarshalText() ([]byte, error)    { return nil, errors.ErrUnsupported }
func (b *byPointer) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, "%t", b.Value == nil), nil
}
func (sameKey) MarshalText() ([]byte, error) { return []byte("same"), nil }

func nested(depth int, v any) any {
	for range depth {
		v = []any{v}
	}
	return v
}

func oddValues() map[string]any {
	var inAny any
	inAny = &inAny
	var inNamed anything
	inNamed = &inNamed
	var pointer selfPointer
	pointer = &pointer
	inMap, inSlice, embeds := map[string]any{}, []any{nil, nil}, &selfEmbed{N: 1}
	inMap["a"], inMap["b"] = inMap, inMap
	inSlice[0], inSlice[1] = inSlice, inSlice
	embeds.selfEmbed, embeds.Skipped = embeds, embeds
	long := prose(1, 5000)
	return map[string]any{
		"cycle in any": inAny, "cycle in a named interface": inNamed, "cycle of pointers": pointer,
		"cycle in a map": inMap, "cycle in a slice": inSlice, "cycle that JSON skips": embeds,
		"cycle behind a marshaler": &byPointer{inAny}, "cycle beside a marshaler": byPointer{inAny},
		"panic": panicking{}, "failure": failing{}, "failing key": map[failing]int{{}: 1},
		"no JSON": verbatim("{"), "two values": verbatim("1 2"), "nothing": verbatim(""), "spaces": verbatim(" [ 1 ]\n"),
		"names twice": verbatim(`{"a":1,"a":2}`), "lone surrogate": verbatim(`"\ud800"`), "like claims": []any{"claimbus/1", []any{}, 0},
		"nil with a method": (*byPointer)(nil), "nil with a value's method": (*panicking)(nil), "nil time": (*time.Time)(nil),
		"nil in a marshaler": struct{ M json.Marshaler }{(*byPointer)(nil)}, "nil big": (*big.Int)(nil), "nil map": map[string]int(nil),
		"NaN": math.NaN(), "infinity": float32(math.Inf(1)), "minus zero": math.Copysign(0, -1), "largest float": math.MaxFloat64,
		"largest integer": uint64(math.MaxUint64), "huge integer": new(big.Int).Lsh(big.NewInt(1), 900),
		"number": json.Number("12.50"), "no number": json.Number("twelve"), "empty number": json.Number(""), "number key": map[json.Number]int{"x": 1},
		"far time": time.Unix(1<<40, 0), "longest duration": time.Duration(math.MaxInt64),
		"channel": make(chan int), "function": func() {}, "complex": 1i, "struct key": map[order]int{{}: 1},
		"long text": long, "long bytes": []byte(long), "long named": namedText(long), "escapes": strings.Repeat("\x00\"", 3000),
		"long name": map[string]string{long: long}, "odd names": map[string]string{"": long, "~1/": long, "0": long, "\x00": long},
		"keys alike": map[sameKey]string{1: long, 2: long}, "keys alike, one empty": map[sameKey]string{1: "", 2: long},
	}
}

// standardResult is v after a round trip through encoding/json.
func standardResult(v any) (result any, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	text, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &result)
	return result, err
}

// sendsLikeTheStandardLibrary returns the error of a send that encoding/json takes.
func sendsLikeTheStandardLibrary(t failer, sent any, limit int) error {
	f := setup(t, databus.Config{})
	want, refused := standardResult(sent)
	e := new(databus.Envelope)
	_, err := f.Fit(ctx, e, sent, target(limit))
	if refused != nil {
		if err == nil {
			t.Fatalf("it was sent, though encoding/json says %.200v", refused)
		}
		return nil
	}
	if err != nil {
		return err
	}
	var got any
	must(t, f.Restore(ctx, e, &got))
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %.50v, want %.50v", got, want)
	}
	return nil
}

func TestOddValuesArriveOrAreRefused(t *testing.T) {
	stricter := map[string]bool{"keys alike": true, "keys alike, one empty": true, "lone surrogate": true}
	for name, sent := range oddValues() {
		t.Run(name, func(t *testing.T) {
			if strings.HasPrefix(name, "keys alike") { // which of them wins is not defined
				f, e := setup(t, databus.Config{}), new(databus.Envelope)
				if _, err := f.Fit(ctx, e, sent, target(1024)); err == nil {
					must(t, f.Restore(ctx, e, new(any)))
				}
				return
			}
			for _, limit := range []int{1024, 1 << 20} {
				if err := sendsLikeTheStandardLibrary(t, sent, limit); err != nil && !stricter[name] {
					t.Fatalf("%.500v", err)
				}
			}
			if strings.HasPrefix(name, "cycle in") {
				if _, err := codec.JSON.Marshal(sent); !strings.Contains(fmt.Sprint(err), "cycle") {
					t.Fatalf("the serializer alone: %.200v", err)
				}
			}
		})
	}
}

func TestOddValuesAnywhereInAMessage(t *testing.T) {
	values := oddValues()
	var names []string
	for name := range values {
		if !strings.HasPrefix(name, "keys alike") && name != "lone surrogate" && !strings.HasPrefix(name, "cycle in a ") {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	var draw func(t *rapid.T, depth int) any
	draw = func(t *rapid.T, depth int) any {
		switch shape := rapid.IntRange(0, 4).Draw(t, "shape"); {
		case depth == 0 || shape == 0:
			return values[rapid.SampledFrom(names).Draw(t, "value")]
		case shape == 1:
			return []any{draw(t, depth-1), texts.Draw(t, "text")}
		case shape == 2:
			return map[string]any{texts.Draw(t, "name"): draw(t, depth-1), "": byteses.Draw(t, "bytes")}
		case shape == 3:
			return &struct {
				Empty string
				V     any `json:"v,omitempty"`
			}{V: draw(t, depth-1)}
		}
		return new(draw(t, depth-1))
	}
	rapid.Check(t, func(t *rapid.T) {
		must(t, sendsLikeTheStandardLibrary(t, draw(t, 4), rapid.IntRange(600, 100_000).Draw(t, "limit")))
	})
}

func TestTheDeepestJSONArrivesInEveryForm(t *testing.T) {
	for _, leaf := range []any{1, noise(1, 200_000), databus.FromBytes(noise(1, 50_000))} {
		f := setup(t, databus.Config{})
		e, _ := f.fit(nested(10_000, leaf), 1024)
		must(t, f.Restore(ctx, e, new(any)))
		if _, err := f.Fit(ctx, e, nested(10_001, leaf), target(1024)); err == nil || len(err.Error()) > 1000 {
			t.Errorf("one level more: %.200v", err)
		}
	}
	for _, empty := range []any{[]any{}, map[string]int{}, struct{}{}, verbatim("[]")} {
		if _, err := setup(t, databus.Config{}).Fit(ctx, new(databus.Envelope), nested(10_000, empty), target(1024)); err == nil {
			t.Errorf("one level more, an empty %T, was sent", empty)
		}
	}
}

func TestALongNameOverManyValuesCostsNoMoreThanItsSize(t *testing.T) {
	f, long := setup(t, databus.Config{}), prose(1, 4096)
	sent := map[string][]string{strings.Repeat("n", 256<<10): append(make([]string, 20_000), slices.Repeat([]string{long}, 1000)...), "z": {long}}
	var got map[string][]string
	allocated := allocatedBy(func() {
		e, _ := f.fit(sent, 64<<10)
		must(t, f.Restore(ctx, e, &got))
	})
	if !reflect.DeepEqual(got, sent) || allocated > 400<<20 {
		t.Fatalf("allocated %d MiB", allocated>>20)
	}
}

func TestAValueThatSharesItsPartsIsRefusedBeforeItIsWritten(t *testing.T) {
	var sent any = prose(1, 1000)
	for range 60 {
		sent = []any{sent, sent}
	}
	if _, err := setup(t, databus.Config{}).Fit(ctx, new(databus.Envelope), sent, target(1024)); !errors.Is(err, databus.ErrTooLarge) {
		t.Fatal(err)
	}
}

func TestWhatIsSentNearMaxMemoryArrives(t *testing.T) {
	const most = 20_000
	keys := encrypt.Generate()
	stream := func(size int) databus.Blob {
		return databus.FromReader(iotest.HalfReader(bytes.NewReader(noise(1, size))))
	}
	for name, build := range map[string]func(size int) any{
		"bytes":        func(size int) any { return noise(1, size) },
		"escapes":      func(size int) any { return strings.Repeat("\x01", size) },
		"named":        func(size int) any { return namedText(strings.Repeat("a", size)) },
		"tiny streams": func(size int) any { return []any{noise(1, size-600), stream(295), stream(295)} },
	} {
		for _, cipher := range []codec.Cipher{nil, keys} {
			for _, limit := range []int{1024, most + 1000, 1 << 20} {
				f := setup(t, databus.Config{MaxMemory: most, Cipher: cipher})
				for size := most - 2; size <= most+3; size++ {
					e := new(databus.Envelope)
					_, err := f.Fit(ctx, e, build(size), target(limit))
					// Two quotes stand for the value, and the array's brackets, quotes and commas take ten.
					fits := size <= most-2 || name == "tiny streams" && size <= most
					if !fits && errors.Is(err, databus.ErrTooLarge) {
						continue
					}
					err = errors.Join(err, f.Restore(ctx, e, new(any)), f.Shrink(ctx, e, target(800)), f.Restore(ctx, e, new(any)))
					if err != nil || !fits {
						t.Errorf("%s of %d bytes, limit %d: %v", name, size, limit, err)
					}
				}
			}
		}
	}
}

func TestABlobLargerThanMaxMemoryStreamsUnderAHigherLimit(t *testing.T) {
	f := setup(t, databus.Config{MaxMemory: 10_000})
	e, _ := f.fit(upload{File: databus.FromBytes(noise(1, 50_000))}, 1<<20)
	must(t, f.Restore(ctx, e, new(upload)))
}

func TestTheLargestSettings(t *testing.T) {
	f, data := setup(t, databus.Config{MaxMemory: math.MaxInt64, Retention: databus.MaxRetention}), noise(1, 50_000)
	for _, limit := range []int{1024, math.MaxInt} {
		to := databus.Target{Destination: databus.Queue("scans"), Limit: limit, Due: time.Now().Add(math.MaxInt64)}
		fitted, plain := new(databus.Envelope), new(databus.Envelope)
		_, err := f.Fit(ctx, fitted, upload{File: databus.FromReader(iotest.HalfReader(bytes.NewReader(data)))}, to)
		must(t, err)
		must(t, f.Plain(ctx, plain, upload{File: databus.FromReader(iotest.HalfReader(bytes.NewReader(data)))}, to))
		for _, e := range []*databus.Envelope{fitted, plain} {
			var got struct{ File []byte }
			if err := f.Restore(ctx, e, &got); err != nil || !bytes.Equal(got.File, data) {
				t.Errorf("limit %d: got %d bytes: %v", limit, len(got.File), err)
			}
		}
	}
	if err := f.Restore(ctx, forge("layers=zst:4000000000000000000", nil), new(any)); !errors.Is(err, databus.ErrTooLarge) {
		t.Errorf("a forged size: %v", err)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestAPanicInAUsersCodeIsAnError(t *testing.T) {
	f := setup(t, databus.Config{})
	boom := readerFunc(func([]byte) (int, error) { panic("boom") })
	for name, blob := range map[string]databus.Blob{
		"at once":      databus.FromReader(boom),
		"half-way":     databus.FromReader(io.MultiReader(bytes.NewReader(noise(1, 1<<20)), boom)),
		"a nil buffer": databus.FromReader((*bytes.Buffer)(nil)),
		"a bad count":  databus.FromReader(readerFunc(func(p []byte) (int, error) { return len(p) + 1, nil })),
		"in progress":  databus.FromFileWithProgress(writeFile(t, noise(1, 50_000)), func(int64) { panic("boom") }),
	} {
		if _, err := f.Fit(ctx, new(databus.Envelope), upload{File: blob}, target(1024)); err == nil || len(f.keys()) > 0 {
			t.Errorf("%s: %v, keys %v", name, err, f.keys())
		}
	}
	for _, size := range []int{10, 9000} {
		e, _ := f.fit(noise(1, size), 1024)
		if err := f.Restore(ctx, e, new(panicking)); !strings.Contains(fmt.Sprint(err), "boom") {
			t.Errorf("an unmarshaler: %v", err)
		}
	}
	var loop any
	loop = &loop
	for _, bad := range []any{nil, order{}, (*order)(nil), &loop, new(selfPointer)} {
		if err := f.Restore(ctx, &databus.Envelope{Body: []byte("{}")}, bad); err == nil {
			t.Errorf("decoded into a %T", bad)
		}
	}
}

// ownJSON is a user's serializer with the default's content type.
type ownJSON struct{}

func (ownJSON) ContentType() string                { return "application/json" }
func (ownJSON) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (ownJSON) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }

func TestAUsersOwnJSONSerializerGetsClaimsPutBack(t *testing.T) {
	sender, sent := setup(t, databus.Config{}), scan{Thumb: noise(1, 9000)}
	e, _ := sender.fit(sent, 1024)
	var got scan
	must(t, setup(t, databus.Config{Store: sender.store, Serializer: ownJSON{}}).Restore(ctx, e, &got))
	if !reflect.DeepEqual(got, sent) {
		t.Fatal("the message changed")
	}
}
