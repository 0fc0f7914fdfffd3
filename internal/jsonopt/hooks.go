package jsonopt

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// These hooks cover where the library differs from encoding/json. It has a
// Number of its own, and takes encoding/json's for a string; and it is stricter
// about the text inside a quoted string. A hook returns errors.ErrUnsupported to
// leave a value to the library.

func writeNumber(enc *jsontext.Encoder, n *stdjson.Number) error {
	if AtName(enc.StackIndex(enc.StackDepth())) {
		return errors.ErrUnsupported
	}
	return jsonv1.Number(*n).MarshalJSONTo(enc)
}

// readNumber takes any string too, as stored messages may hold a Number as one.
func readNumber(dec *jsontext.Decoder, n *stdjson.Number) error {
	if dec.PeekKind() != '"' {
		return (*jsonv1.Number)(n).UnmarshalJSONFrom(dec)
	}
	text, err := dec.ReadValue()
	switch {
	case err != nil:
		return err
	case !IsQuoted(dec.Options()):
		return stdjson.Unmarshal(text, (*string)(n))
	case bytes.HasPrefix(text, []byte(`"\"`)):
		return unquote(text, (*string)(n))
	}
	return unquote(text, n)
}

func readQuotedText(dec *jsontext.Decoder, s *string) error {
	if !IsQuoted(dec.Options()) {
		return errors.ErrUnsupported
	}
	text, err := dec.ReadValue()
	if err != nil {
		return err
	}
	return unquote(text, s)
}

// unquote has encoding/json read text as a field with the string option.
func unquote[T ~string](text []byte, v *T) error {
	object := struct {
		V T `json:",string"`
	}{*v}
	err := stdjson.Unmarshal(slices.Concat([]byte(`{"V":`), text, []byte("}")), &object)
	*v = object.V
	return err
}
