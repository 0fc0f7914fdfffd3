package jsontype

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// ErrWrongType means that a struct has none of an object's members.
var ErrWrongType = errors.New("the message is of another type")

// Target describes what JSON is decoded into.
type Target struct {
	*layout
	pointer bool // null would leave a nil pointer
}

// layout is what decoding needs to know of a type, and of all that it holds.
type layout struct {
	*info
	typ        reflect.Type
	hasNumber  bool
	hasQuoted  bool
	perObject  int64 // the most that is allocated for a JSON object
	perElement int64 // and for any other element of an array, or entry of a map
}

var layouts sync.Map // reflect.Type → *layout

// TargetOf describes what the pointer v leads to. Like a decoder, it looks
// through pointers, and through an interface that holds one.
func TargetOf(v any) (Target, error) {
	value := reflect.ValueOf(v)
	if value.Kind() != reflect.Pointer || value.IsNil() {
		return Target{}, fmt.Errorf("a message decodes into a pointer that is not nil, and not into a %T", v)
	}
	value = value.Elem()
	pointer := value.Kind() == reflect.Pointer
	const mostPointers = 100
	for range mostPointers {
		switch {
		case value.Kind() == reflect.Pointer && value.IsNil():
			value = reflect.Zero(value.Type().Elem())
		case value.Kind() == reflect.Pointer:
			value = value.Elem()
		case value.Kind() == reflect.Interface && value.Elem().Kind() == reflect.Pointer && !value.Elem().IsNil():
			value = value.Elem()
		default:
			return Target{layout: layoutOf(value.Type()), pointer: pointer}, nil
		}
	}
	return Target{}, fmt.Errorf("the %T to decode into is a cycle of pointers", v)
}

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := &layout{info: infoOf(t), typ: t}
	l.visit(t, map[reflect.Type]bool{})
	layouts.Store(t, l)
	return l
}

// What Go allocates, roughly.
const (
	smallMapSize = 336 // a map of up to eight interface values
	anySize      = 48  // an interface value, with what it boxes
	growth       = 2   // a slice or a map that grows holds its old and its new array
)

func (l *layout) visit(t reflect.Type, seen map[reflect.Type]bool) {
	if seen[t] {
		return
	}
	seen[t] = true
	l.hasNumber = l.hasNumber || t == numberType
	switch t.Kind() {
	case reflect.Struct:
		for _, f := range infoOf(t).fields {
			l.hasQuoted = l.hasQuoted || f.quoted
			l.visit(f.typ, seen)
		}
	case reflect.Interface:
		l.perObject = max(l.perObject, smallMapSize)
		l.perElement = max(l.perElement, anySize)
	case reflect.Array:
		l.visit(t.Elem(), seen)
	case reflect.Pointer:
		l.allocates(t.Elem(), int64(t.Elem().Size()))
		l.visit(t.Elem(), seen)
	case reflect.Slice:
		l.allocates(t.Elem(), growth*int64(t.Elem().Size()))
		l.visit(t.Elem(), seen)
	case reflect.Map:
		l.perObject = max(l.perObject, smallMapSize)
		l.allocates(t.Elem(), growth*int64(t.Key().Size()+t.Elem().Size()))
		l.visit(t.Elem(), seen)
	}
}

func (l *layout) allocates(t reflect.Type, size int64) {
	if t.Kind() == reflect.Struct {
		l.perObject = max(l.perObject, size)
	} else {
		l.perElement = max(l.perElement, size)
	}
}

// HasNumber reports whether the target holds an encoding/json.Number.
func (t Target) HasNumber() bool { return t.hasNumber }

// HasQuoted reports whether the target holds a field with the string option.
func (t Target) HasQuoted() bool { return t.hasQuoted }

// DecodedSize estimates the memory that data takes once it is decoded: its
// text, and a Go value for each object and element. It counts punctuation inside
// strings too, and so errs on the high side.
func (t Target) DecodedSize(data []byte) int64 {
	size := int64(len(data))
	if t.perObject > 0 {
		size += t.perObject * int64(bytes.Count(data, []byte("{")))
	}
	if t.perElement > 0 {
		size += t.perElement * int64(bytes.Count(data, []byte(",")))
	}
	return size
}

const whitespace = " \t\r\n"

// Check refuses JSON that would decode without an error, and leave the target
// empty. It leaves malformed JSON to the decoder.
func (t Target) Check(data []byte) error {
	data = bytes.TrimLeft(data, whitespace)
	plainStruct := t.typ.Kind() == reflect.Struct && !t.unmarshals && len(t.fields) > 0
	if (t.pointer || plainStruct) && string(bytes.TrimRight(data, whitespace)) == "null" {
		return fmt.Errorf("the message is null, and so no %v", t.typ)
	}
	if !plainStruct || !bytes.HasPrefix(data, []byte("{")) || t.hasFirstMember(data) {
		return nil
	}
	return t.checkMembers(data)
}

// hasFirstMember settles nearly every message without a decoder.
func (t Target) hasFirstMember(object []byte) bool {
	rest, quoted := bytes.CutPrefix(bytes.TrimLeft(object[1:], whitespace), []byte(`"`))
	name, _, _ := bytes.Cut(rest, []byte(`"`))
	return quoted && t.has(name)
}

func (t Target) has(name []byte) bool {
	const longestFold = 3 // a letter may fold to one that takes three times its bytes
	return slices.ContainsFunc(t.fields, func(f field) bool {
		return len(name) <= longestFold*len(f.name) && strings.EqualFold(f.name, string(name))
	})
}

var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

func (t Target) checkMembers(object []byte) error {
	dec := decoders.Get().(*jsontext.Decoder)
	defer decoders.Put(dec)
	defer dec.Reset(new(bytes.Buffer)) // lets go of the message
	dec.Reset(bytes.NewBuffer(object), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	_, _ = dec.ReadToken() // the brace just seen

	const mostNamed = 3
	var names []string
	for dec.PeekKind() == '"' {
		token, err := dec.ReadToken()
		if err != nil {
			return nil
		}
		name := token.String()
		if t.has([]byte(name)) || dec.SkipValue() != nil {
			return nil
		}
		if len(names) < mostNamed {
			names = append(names, name)
		}
	}
	if len(names) == 0 || dec.PeekKind() != '}' {
		return nil
	}
	return fmt.Errorf("%w: %v has none of its members, which start with %.40q", ErrWrongType, t.typ, names)
}
