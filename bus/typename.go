package bus

import (
	"reflect"
	"regexp"
	"strings"
)

// Named is a message type that states its own name on the wire. [Handle] calls
// the method on a zero value.
type Named interface {
	MessageType() string
}

// TypeName returns the name under which a value is sent: what it states as
// [Named], or else its type's bare Go name.
func TypeName(v any) string {
	if isNil(v) {
		return ""
	}
	if named, ok := v.(Named); ok {
		return named.MessageType()
	}
	return nameOf(reflect.TypeOf(v))
}

func isNil(v any) bool {
	value := reflect.ValueOf(v)
	return v == nil || value.Kind() == reflect.Pointer && value.IsNil()
}

// packagePath matches the import path before a type argument's name.
var packagePath = regexp.MustCompile(`[^\[\], *]+\.`)

func nameOf(t reflect.Type) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[Named]()) {
		return reflect.New(t).Interface().(Named).MessageType()
	}
	if name := t.Name(); strings.Contains(name, "[") {
		return packagePath.ReplaceAllString(name, "")
	}
	return t.Name()
}
