package jsondoc

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/internal/jsonopt"
)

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
