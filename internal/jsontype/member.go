package jsontype

import (
	"reflect"
	"slices"
	"strings"
)

// DecodesItself reports whether t reads JSON with a method of its own.
func DecodesItself(t reflect.Type) bool { return infoOf(t).unmarshals }

// FieldFor returns the field of the struct type t that takes a JSON member.
func FieldFor(t reflect.Type, member string) (reflect.StructField, bool) {
	fields := infoOf(t).fields
	i := slices.IndexFunc(fields, func(f field) bool { return f.name == member })
	if i < 0 {
		i = slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, member) })
	}
	if i < 0 {
		return reflect.StructField{}, false
	}
	return t.FieldByIndex(fields[i].index), true
}
