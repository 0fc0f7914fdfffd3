package jsondoc

import (
	"bytes"
	"context"
	"errors"
	"io"
	"reflect"
	"slices"

	"github.com/claimbus/claimbus/internal/jsonopt"
	"github.com/claimbus/claimbus/internal/jsontype"
)

// Decode decodes doc into the pointer v, which keeps what the JSON does not set.
//
// Nearly always the hooks take every value in one pass. Otherwise the document
// is changed to suit the target, and decoded again. Such trials run on a value of
// their own, unless the target is zero and so has nothing to lose.
func (c *Codec[B]) Decode(ctx context.Context, r Receiver[B], doc Document[B], v any) error {
	target, err := jsontype.TargetOf(v)
	if err != nil {
		return err
	}
	if len(doc.Values) == 0 {
		doc.Body = jsonopt.TrimBOM(doc.Body)
	}
	if err := target.Check(doc.Body); err != nil {
		return err
	}
	if err := r.Memory.Take(ctx, target.DecodedSize(doc.Body)); err != nil {
		return err
	}
	if len(doc.Values) == 0 {
		return jsonopt.Unmarshal(doc.Body, v)
	}

	d := decoding[B]{codec: c, receiver: r, doc: doc}
	out := reflect.ValueOf(v)
	if out.Elem().IsZero() {
		return d.adapt(ctx, out)
	}
	if err := d.adapt(ctx, reflect.New(out.Type().Elem())); d.failed {
		return err
	}
	// The target gets one pass. An interface that is set in it can lead to types
	// that no trial met, so nothing is left to a hook that could go into the JSON.
	if err := d.join(ctx, d.doc.Values, (*Value[B]).InMemory); err != nil {
		return err
	}
	return d.run(out).err
}

// decoding is a Document on its way into one target.
type decoding[B Blob] struct {
	codec    *Codec[B]
	receiver Receiver[B]
	doc      Document[B]
	handles  []*handle[B] // that are in the JSON
	failed   bool         // to get memory or a stream, which is no fault of the target
}

// adapt changes the document until the target gets all of it, and leaves it
// decoded there.
func (d *decoding[B]) adapt(ctx context.Context, out reflect.Value) error {
	try := func() pass[B] {
		out.Elem().SetZero()
		return d.run(out)
	}
	last := try()
	if len(last.wanted) > 0 {
		if err := d.load(ctx, last.wanted); err != nil {
			return err
		}
		last = try()
	}
	// The hooks miss a named type, and all that is behind a type's own unmarshaler.
	if slices.ContainsFunc(last.missed, (*Value[B]).InMemory) {
		if err := d.join(ctx, last.missed, (*Value[B]).InMemory); err != nil {
			return err
		}
		last = try()
	}
	if len(last.missed) == 0 {
		return last.err
	}

	withoutHandles, streams := d.doc, last.missed
	if err := d.addHandles(ctx, streams); err != nil {
		return err
	}
	last = try()
	unused := d.unusedHandles()
	if len(unused) == 0 {
		return last.err
	}
	if last.err == nil {
		// If other handles give the same value, the target ignores these streams.
		d.doc = withoutHandles
		if err := d.addHandles(ctx, streams); err != nil {
			return err
		}
		other := reflect.New(out.Type().Elem())
		if d.run(other).err == nil && reflect.DeepEqual(other.Interface(), out.Interface()) {
			return nil
		}
	}

	d.doc = withoutHandles
	if err := d.join(ctx, streams, func(v *Value[B]) bool { return unused[v.Path] }); err != nil {
		return errors.Join(last.err, err)
	}
	if err := d.addHandles(ctx, streams); err != nil {
		return err
	}
	return try().err
}

// join puts those of values that are chosen back into the JSON.
func (d *decoding[B]) join(ctx context.Context, values []*Value[B], chosen func(*Value[B]) bool) error {
	values = slices.DeleteFunc(slices.Clone(values), func(v *Value[B]) bool { return !chosen(v) })
	paths := pathsOf(values)
	joined, err := d.doc.Join(ctx, d.receiver, func(v *Value[B]) bool { return paths[v.Path] })
	if err == nil { // for the copies that decoding makes of them
		err = d.receiver.Memory.Take(ctx, int64(len(joined.Body)-len(d.doc.Body)))
	}
	d.doc = joined
	d.failed = err != nil
	return err
}

func pathsOf[B Blob](values []*Value[B]) map[string]bool {
	paths := make(map[string]bool, len(values))
	for _, v := range values {
		paths[v.Path] = true
	}
	return paths
}

// load brings values into memory in the form that the target wants: as Bytes,
// or as Text, which is their base64.
func (d *decoding[B]) load(ctx context.Context, wanted map[*Value[B]]Kind) (err error) {
	defer func() { d.failed = err != nil }()
	var streams []*Value[B]
	var total int64
	sizeOf := func(v *Value[B]) int64 {
		if wanted[v] == Text {
			return v.encodedSize()
		}
		return v.Blob.Size()
	}
	for v := range wanted {
		total += sizeOf(v)
	}
	for _, v := range d.doc.Values {
		if wanted[v] != "" && v.Streamed() {
			streams = append(streams, v)
		}
	}
	if err := d.receiver.Allow(streams); err != nil {
		return err
	}
	if err := d.receiver.Memory.Take(ctx, total); err != nil {
		return err
	}

	var loading []*Value[B] // one for each stream
	d.doc.Values = slices.Clone(d.doc.Values)
	for i, v := range d.doc.Values {
		if wanted[v] == "" {
			continue
		}
		loaded := v.with(wanted[v], make([]byte, sizeOf(v)))
		d.doc.Values[i] = loaded
		if v.Streamed() {
			loading = append(loading, loaded)
		} else if err := readBase64(loaded.Data, bytes.NewReader(v.Data)); err != nil {
			return err
		}
	}
	return d.receiver.Fetch(ctx, streams, func(i int, stream io.Reader) error {
		if loading[i].Kind == Text {
			return readBase64(loading[i].Data, stream)
		}
		_, err := io.ReadFull(stream, loading[i].Data)
		return err
	})
}

// with is a value in memory that takes v's place.
func (v *Value[B]) with(kind Kind, data []byte) *Value[B] {
	return &Value[B]{Path: v.Path, Kind: kind, Data: data, offset: v.offset, previousEnd: v.previousEnd}
}
