// Package jsontype answers questions about a Go value and its JSON before any
// is encoded or decoded: how large the JSON will be ([Measure]), whether a
// message is meant for a type ([Target.Check]), and how much memory decoding it
// will take ([Target.DecodedSize]).
//
// It works by reflection, with what it learns of each type cached. It must see
// the same fields as encoding/json does. It reads nothing that an encoder would
// not read, and calls none of the user's methods.
package jsontype

import (
	"encoding"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/go-json-experiment/json"
)

// info is what is known of a type.
type info struct {
	marshals          bool // with a method of its own
	marshalsByPointer bool // likewise, if the value has an address
	unmarshals        bool
	usesEncoder       bool // its method writes through the caller's encoder
	isBlob            bool // it looks like a databus.Blob
	fields            []field
}

// field is a struct's field that JSON has a member for.
type field struct {
	name     string
	index    []int
	typ      reflect.Type
	tagged   bool
	quoted   bool // it has the string option
	optional bool // it has omitempty or omitzero
	omitZero bool // it has omitzero, and no IsZero method decides, except a blob's
}

var infos sync.Map // reflect.Type → *info

func infoOf(t reflect.Type) *info {
	if known, ok := infos.Load(t); ok {
		return known.(*info)
	}
	pointer := reflect.PointerTo(t)
	found := &info{
		marshals:          slices.ContainsFunc(marshalers, t.Implements),
		marshalsByPointer: slices.ContainsFunc(marshalers, pointer.Implements),
		unmarshals:        slices.ContainsFunc(unmarshalers, pointer.Implements),
		usesEncoder:       pointer.Implements(reflect.TypeFor[json.MarshalerTo]()),
		isBlob:            t.Implements(blob),
	}
	if t.Kind() == reflect.Struct {
		found.fields = fieldsOf(t)
	}
	infos.Store(t, found)
	return found
}

var (
	blob = reflect.TypeFor[interface {
		IsZero() bool
		Size() int64
	}]()
	zeroer     = reflect.TypeFor[interface{ IsZero() bool }]()
	marshalers = []reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.MarshalerTo](),
		reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextAppender](),
	}
	unmarshalers = []reflect.Type{
		reflect.TypeFor[json.Unmarshaler](), reflect.TypeFor[json.UnmarshalerFrom](),
		reflect.TypeFor[encoding.TextUnmarshaler](),
	}
)

// fieldsOf lists a struct's fields, with those of embedded structs.
func fieldsOf(t reflect.Type) []field {
	all := collectFields(t, nil, []reflect.Type{t})
	var visible []field
	for i, f := range all {
		hidden := false
		for j, other := range all {
			hidden = hidden || i != j && other.hides(f)
		}
		if !hidden {
			visible = append(visible, f)
		}
	}
	return visible
}

// hides applies the rule for two fields of one name: the shallower wins, then
// the one with a tag, and otherwise neither.
func (f field) hides(other field) bool {
	if f.name != other.name {
		return false
	}
	if len(f.index) != len(other.index) {
		return len(f.index) < len(other.index)
	}
	return f.tagged || !other.tagged
}

func collectFields(t reflect.Type, index []int, parents []reflect.Type) []field {
	var fields []field
	for sf := range t.Fields() {
		tag := sf.Tag.Get("json")
		inner := sf.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		embedsStruct := sf.Anonymous && inner.Kind() == reflect.Struct
		if tag == "-" || !sf.IsExported() && !embedsStruct {
			continue
		}
		options := strings.Split(tag, ",")
		f := field{
			name:     options[0],
			index:    slices.Concat(index, sf.Index),
			typ:      sf.Type,
			tagged:   isName(options[0]),
			quoted:   slices.Contains(options[1:], "string"),
			omitZero: slices.Contains(options[1:], "omitzero") && (sf.Type.Implements(blob) || !reflect.PointerTo(sf.Type).Implements(zeroer)),
			optional: slices.Contains(options[1:], "omitempty") || slices.Contains(options[1:], "omitzero"),
		}
		switch {
		case f.tagged:
			fields = append(fields, f)
		case !embedsStruct:
			f.name = sf.Name
			fields = append(fields, f)
		case !slices.Contains(parents, inner):
			fields = append(fields, collectFields(inner, f.index, append(parents, inner))...)
		}
	}
	return fields
}

// isName reports whether a tag's first part names a member.
func isName(s string) bool {
	return s != "" && !strings.ContainsAny(s, "\\'\"`") && !strings.ContainsFunc(s, unicode.IsControl)
}
