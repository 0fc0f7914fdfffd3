package databus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/internal/jsonopt"
)

// filler decodes JSON, and hands each piece to the string, []byte or Blob that
// its placeholder decodes into. Its hooks are bound to it, so it is pooled whole.
type filler struct {
	dec     jsontext.Decoder
	options json.Options
	waiting map[int]*piece // by piece.before
}

var fillers = sync.Pool{New: func() any {
	f := &filler{waiting: map[int]*piece{}}
	f.options = json.JoinOptions(jsonopt.Options, json.WithUnmarshalers(json.JoinUnmarshalers(
		json.UnmarshalFromFunc(f.fillText), json.UnmarshalFromFunc(f.fillBytes), json.UnmarshalFromFunc(f.fillBlob))))
	return f
}}

// fill decodes doc into a fresh value behind target, and returns the pieces
// that nothing took.
func fill(doc document, target reflect.Value) (left []*piece, err error) {
	f := fillers.Get().(*filler)
	for _, p := range doc.pieces {
		f.waiting[p.before] = p
	}
	target.Elem().SetZero()
	f.dec.Reset(bytes.NewBuffer(doc.body), f.options)
	err = json.UnmarshalDecode(&f.dec, target.Interface())
	for _, p := range f.waiting {
		left = append(left, p)
	}
	clear(f.waiting)
	f.dec.Reset(new(bytes.Buffer))
	fillers.Put(f)
	return left, err
}

// take consumes the next placeholder if its piece suits.
func (f *filler) take(dec *jsontext.Decoder, suits func(*piece) bool) (*piece, error) {
	p := f.waiting[int(dec.InputOffset())]
	if dec != &f.dec || p == nil || !suits(p) {
		return nil, errors.ErrUnsupported
	}
	delete(f.waiting, p.before)
	return p, dec.SkipValue()
}

func (f *filler) fillText(dec *jsontext.Decoder, s *string) error {
	p, err := f.take(dec, func(p *piece) bool { return p.Kind == KindText && !p.streamed() })
	if err == nil {
		*s = unsafe.String(unsafe.SliceData(p.data), len(p.data)) // nothing writes to it again
	}
	return err
}

func (f *filler) fillBytes(dec *jsontext.Decoder, b *[]byte) error {
	p, err := f.take(dec, func(p *piece) bool { return p.Kind != KindText && !p.streamed() })
	if err == nil {
		*b = p.data
	}
	return err
}

func (f *filler) fillBlob(dec *jsontext.Decoder, b *Blob) error {
	p, err := f.take(dec, func(p *piece) bool { return p.Kind != KindText })
	if err != nil {
		return err
	}
	if *b = p.blob; !p.streamed() {
		*b = FromBytes(p.data)
	}
	return nil
}

// decodeJSON decodes a document that has pieces. The hooks miss an interface
// value, a named type and a type with its own unmarshaler, so whatever they
// leave goes back into the JSON, and no property stays silently empty.
func (m *Message) decodeJSON(ctx context.Context, v any) error {
	target := reflect.ValueOf(v)
	if target.Kind() != reflect.Pointer || target.IsNil() {
		return fmt.Errorf("a message decodes into a pointer, not %T", v)
	}
	doc := m.doc
	left, err := fill(doc, target)
	if err == nil && len(left) == 0 {
		return nil
	}
	if err != nil || slices.ContainsFunc(left, func(p *piece) bool { return !p.streamed() }) {
		if doc, err = doc.joined(); err != nil {
			return err
		}
		left, err = fill(doc, target)
	}
	if len(left) == 0 {
		return err
	}
	return m.decodeStreams(ctx, doc, left, target)
}
