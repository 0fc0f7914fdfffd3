package jsondoc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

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

// pass is the outcome of decoding once.
type pass[B Blob] struct {
	err    error
	missed []*Value[B]        // that no hook took
	wanted map[*Value[B]]Kind // those of them that a hook would take in another form
}

// decoder hands each value to the string, []byte or blob that its placeholder
// is decoded into. Its hooks are bound to it, so it is pooled whole.
type decoder[B Blob] struct {
	codec   *Codec[B]
	dec     jsontext.Decoder
	options json.Options
	waiting map[int]*Value[B] // by previousEnd
	wanted  map[*Value[B]]Kind
}

func (c *Codec[B]) newDecoder() *decoder[B] {
	d := &decoder[B]{codec: c, waiting: map[int]*Value[B]{}}
	d.options = jsonopt.Reading(json.UnmarshalFromFunc(d.readText), json.UnmarshalFromFunc(d.readBytes), json.UnmarshalFromFunc(d.readBlob))
	return d
}

// run decodes the document once.
func (d *decoding[B]) run(out reflect.Value) pass[B] {
	defer d.codec.publish(d.handles)()
	dec, ok := d.codec.decoders.Get().(*decoder[B])
	if !ok {
		dec = d.codec.newDecoder()
	}
	for _, v := range d.doc.Values {
		dec.waiting[v.previousEnd] = v
	}
	dec.dec.Reset(bytes.NewBuffer(d.doc.Body), dec.options)
	result := pass[B]{err: dec.unmarshal(out.Interface())}
	result.wanted = dec.wanted
	for _, v := range dec.waiting {
		result.missed = append(result.missed, v)
	}
	if result.err == nil {
		clear(dec.waiting)
		dec.wanted = nil
		dec.dec.Reset(new(bytes.Buffer))
		d.codec.decoders.Put(dec)
	}
	return result
}

// unmarshal survives a user's unmarshaler that panics at a placeholder, and may
// well take the real value.
func (d *decoder[B]) unmarshal(v any) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("decoding panicked: %v", cause)
		}
	}()
	return json.UnmarshalDecode(&d.dec, v)
}

// next returns the value whose placeholder comes next, or nil.
func (d *decoder[B]) next(dec *jsontext.Decoder) *Value[B] {
	if dec != &d.dec {
		return nil
	}
	return d.waiting[int(dec.InputOffset())]
}

func (d *decoder[B]) take(v *Value[B]) error {
	delete(d.waiting, v.previousEnd)
	return d.dec.SkipValue()
}

func (d *decoder[B]) want(v *Value[B], kind Kind) error {
	if d.wanted == nil {
		d.wanted = map[*Value[B]]Kind{}
	}
	d.wanted[v] = kind
	return d.dec.SkipValue()
}

func (d *decoder[B]) readText(dec *jsontext.Decoder, s *string) error {
	v := d.next(dec)
	switch {
	case v == nil || jsonopt.IsQuoted(dec.Options()):
		return errors.ErrUnsupported
	case v.Kind != Text:
		return d.want(v, Text)
	}
	*s = unsafe.String(unsafe.SliceData(v.Data), len(v.Data)) // nothing writes to it again
	return d.take(v)
}

func (d *decoder[B]) readBytes(dec *jsontext.Decoder, b *[]byte) error {
	v := d.next(dec)
	switch {
	case v == nil || v.Kind == Text:
		return errors.ErrUnsupported
	case v.Streamed():
		return d.want(v, Bytes)
	}
	*b = v.Data
	return d.take(v)
}

func (d *decoder[B]) readBlob(dec *jsontext.Decoder, blob *B) error {
	v := d.next(dec)
	switch {
	case v == nil || v.Kind == Text:
		return errors.ErrUnsupported
	case v.Streamed():
		*blob = v.Blob
	default:
		*blob = d.codec.FromBytes(v.Data)
	}
	return d.take(v)
}
