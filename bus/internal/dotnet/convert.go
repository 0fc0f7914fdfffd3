// Package dotnet reads the JSON that .NET's messaging libraries write.
//
// .NET writes some values in forms that encoding/json refuses, such as a time
// with no zone. A [Converter] walks a message beside the Go type that will take
// it, and rewrites those. It goes by the type and never by the look of a value,
// so text that is bound for a string stays as it was sent. What it does not
// understand it copies, for the decoder to accept or refuse.
package dotnet

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/internal/jsontype"
)

// maxDepth is twice what .NET's serializers read by default. It bounds the work,
// since each level is scanned again by the one inside it.
const maxDepth = 128

// Converter rewrites one message.
type Converter struct {
	Zone    *time.Location // of times that have none; nil is UTC
	MaxSize int64          // of the result
	// Claim, if set, is asked about each object inside the message that is bound
	// for type t, which is nil if any value will do. It returns the JSON that
	// stands in the object's place, or nil if the object is no claim.
	Claim func(object foreign.Object, t reflect.Type) (jsontext.Value, error)

	out []byte
}

// Convert returns message, which is valid JSON, in a form that decodes into t.
// A nil t takes any value.
func (c *Converter) Convert(message jsontext.Value, t reflect.Type) ([]byte, error) {
	c.out = make([]byte, 0, len(message))
	if err := c.value(message, t, 0); err != nil {
		return nil, err
	}
	return c.out, nil
}

func (c *Converter) value(value jsontext.Value, t reflect.Type, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	t = target(t)
	var err error
	switch {
	case t == nil && c.Claim == nil:
		c.out = append(c.out, value...)
	case value.Kind() == '{':
		err = c.object(value, t, depth)
	case value.Kind() == '[':
		err = c.array(value, t, depth)
	case t != nil:
		c.out = append(c.out, convertScalar(value, t, c.Zone)...)
	default:
		c.out = append(c.out, value...)
	}
	if err == nil && int64(len(c.out)) > c.MaxSize {
		return foreign.ErrTooLarge
	}
	return err
}

var errTooDeep = fmt.Errorf("the message nests more than %d deep", maxDepth)

// target returns the type that decides a value's form, or nil if none does.
func target(t reflect.Type) reflect.Type {
	t = foreign.Deref(t)
	if t == nil || t == timeType || foreign.HoldsContent(t) {
		return t
	}
	if t.Kind() == reflect.Interface || jsontype.DecodesItself(t) {
		return nil
	}
	return t
}

func (c *Converter) array(array jsontext.Value, t reflect.Type, depth int) error {
	var elem reflect.Type
	if isList(t) {
		elem = t.Elem()
	}
	c.out = append(c.out, '[')
	start := len(c.out)
	err := foreign.Each(array, func(value jsontext.Value) error {
		c.separate(start)
		return c.value(value, elem, depth+1)
	})
	c.out = append(c.out, ']')
	return err
}

func isList(t reflect.Type) bool {
	return t != nil && (t.Kind() == reflect.Slice || t.Kind() == reflect.Array)
}

func (c *Converter) object(object jsontext.Value, t reflect.Type, depth int) error {
	members, err := foreign.Members(object)
	if err != nil {
		return err
	}
	if inner := typedValue(members); inner != nil && (isList(t) || foreign.HoldsContent(t)) {
		return c.value(inner, t, depth+1)
	}
	if c.Claim != nil && depth > 0 {
		content, err := c.Claim(members, t)
		if err != nil {
			return err
		}
		if content != nil {
			return c.value(content, t, depth+1)
		}
	}

	c.out = append(c.out, '{')
	start := len(c.out)
	for _, m := range members {
		if m.Name == "$type" && t != nil && t.Kind() == reflect.Map && target(t.Elem()) != nil {
			continue // Newtonsoft's name for the dictionary, not an entry of it
		}
		c.separate(start)
		c.out, _ = jsontext.AppendQuote(c.out, m.Name) // valid, since it came from JSON
		c.out = append(c.out, ':')
		memberType, wanted := typeOfMember(t, m.Name)
		if !wanted { // so its claims are not fetched
			c.out = append(c.out, m.Value...)
		} else if err := c.value(m.Value, memberType, depth+1); err != nil {
			return nameProperty(m.Name, depth, err)
		}
	}
	c.out = append(c.out, '}')
	return nil
}

// nameProperty names the outer properties only, so that the error stays short.
func nameProperty(name string, depth int, err error) error {
	if depth > 4 {
		return err
	}
	return fmt.Errorf("property %.200q: %w", name, err)
}

// separate adds a comma unless the container, which began at start, is empty.
func (c *Converter) separate(start int) {
	if len(c.out) > start {
		c.out = append(c.out, ',')
	}
}

// typedValue returns the list or the bytes that Newtonsoft has put in an object
// to name their type, or nil if this is another object.
func typedValue(object foreign.Object) jsontext.Value {
	if !object.Only("$id", "$type", "$values", "$value") {
		return nil
	}
	if values := object.Get("$values"); values != nil {
		return values
	}
	return object.Get("$value")
}

// typeOfMember returns the type that takes a member of an object bound for t.
func typeOfMember(t reflect.Type, name string) (member reflect.Type, wanted bool) {
	switch {
	case t == nil:
		return nil, true
	case t.Kind() == reflect.Map:
		return t.Elem(), true
	case t.Kind() != reflect.Struct:
		return nil, false
	}
	field, found := jsontype.FieldFor(t, name)
	tagOptions := strings.Split(field.Tag.Get("json"), ",")[1:]
	if slices.Contains(tagOptions, "string") { // it wants its number in quotes
		return nil, true
	}
	return field.Type, found
}
