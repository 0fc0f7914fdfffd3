package foreign

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// lenient leaves it to the handler's decoder to judge names and text.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// Member is a name and a value of a JSON object.
type Member struct {
	Name  string
	Value jsontext.Value
}

// Object is a JSON object's members, in order.
type Object []Member

// Get returns the last member of that name in any letter case, as encoding/json
// would. It is nil if there is none, or if it is null.
func (o Object) Get(name string) jsontext.Value {
	for _, m := range slices.Backward(o) {
		if !strings.EqualFold(m.Name, name) {
			continue
		}
		if m.Value.Kind() == 'n' {
			return nil
		}
		return m.Value
	}
	return nil
}

// Only reports whether every member has one of the names, in any letter case.
func (o Object) Only(names ...string) bool {
	for _, m := range o {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, m.Name) }) {
			return false
		}
	}
	return true
}

// Members splits a JSON object. The values share its memory.
func Members(object []byte) (Object, error) {
	if jsontext.Value(object).Kind() != '{' {
		return nil, errors.New("it is not a JSON object")
	}
	var members Object
	isName := true
	err := Each(object, func(value jsontext.Value) error {
		if isName {
			members = append(members, Member{Name: Text(value)})
		} else {
			members[len(members)-1].Value = value
		}
		isName = !isName
		return nil
	})
	return members, err
}

// Each calls fn with each element of a JSON array, or with each name and value
// of an object in turn. They share its memory.
func Each(container []byte, fn func(jsontext.Value) error) error {
	dec := jsontext.NewDecoder(bytes.NewBuffer(container), lenient...)
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	for dec.PeekKind() != '}' && dec.PeekKind() != ']' {
		value, err := dec.ReadValue()
		if err != nil {
			return err
		}
		end := int(dec.InputOffset())
		if err := fn(container[end-len(value) : end : end]); err != nil {
			return err
		}
	}
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	if _, err := dec.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("more follows the JSON value")
	}
	return nil
}

// IsJSON reports whether data is one JSON value.
func IsJSON(data []byte) bool { return jsontext.Value(data).IsValid(lenient...) }

// Text returns what a JSON string says, and any other value as it is written.
func Text(value jsontext.Value) string {
	if value.Kind() != '"' {
		return string(value)
	}
	text, _ := jsontext.AppendUnquote(nil, value) // bad UTF-8 is replaced
	return string(text)
}

// TrimBOM drops the byte order mark that Windows programs put before UTF-8.
func TrimBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }
