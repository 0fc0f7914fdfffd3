package foreign

import (
	"encoding/base64"
	"errors"
	"reflect"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/jsontype"
)

// Deref returns the type that t points to, through any pointers. t may be nil.
func Deref(t reflect.Type) reflect.Type {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// HasField reports whether the struct type t has a field for a JSON member.
func HasField(t reflect.Type, member string) bool {
	_, found := jsontype.FieldFor(t, member)
	return found
}

// HoldsContent reports whether t takes text or bytes as they are: it is a
// string, a []byte or a databus.Blob.
func HoldsContent(t reflect.Type) bool {
	if t == reflect.TypeFor[databus.Blob]() {
		return true
	}
	if t == nil || jsontype.DecodesItself(t) {
		return false
	}
	return t.Kind() == reflect.String || t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

// AppendContent appends the JSON that gives a value of type t that content. t
// must be a type that [HoldsContent].
func AppendContent(out, content []byte, t reflect.Type) ([]byte, error) {
	if t.Kind() != reflect.String {
		out = base64.StdEncoding.AppendEncode(append(out, '"'), content)
		return append(out, '"'), nil
	}
	out, err := jsontext.AppendQuote(out, content)
	if err != nil {
		return nil, errors.New("it is not UTF-8 text; read it into a []byte")
	}
	return out, nil
}
