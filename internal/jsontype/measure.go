package jsontype

import (
	stdjson "encoding/json"
	"errors"
	"fmt"
	"reflect"
)

const (
	// MaxDepth is how deep JSON may nest, here as in encoding/json's decoder.
	MaxDepth = 10_000
	// maxHops bounds the pointers and interfaces on the way to one value. They
	// add no depth, so the encoder would follow a cycle of them until the stack
	// overflowed, which nothing can recover from.
	maxHops = 4 * MaxDepth
	// LongValue is the size from which a string or a []byte counts as long.
	LongValue = 4 << 10
)

// Size is a lower bound on a value's JSON. What a type's own marshaler writes is
// unknown, unless the type is a string or bytes, as json.RawMessage is.
type Size struct {
	// Long is the sum of the long values of the very types string and []byte.
	Long int64
	// Rest is all else.
	Rest int64
	// Token is the longest single string in Rest.
	Token int64
	// Special says that the value has, or may have, a blob or an encoding/json.Number.
	Special bool
}

// Total is the whole size.
func (s Size) Total() int64 { return s.Long + s.Rest }

var (
	errTooDeep   = errors.New("too deep")
	errPastLimit = errors.New("past the limit")

	stringType = reflect.TypeFor[string]()
	bytesType  = reflect.TypeFor[[]byte]()
	numberType = reflect.TypeFor[stdjson.Number]()
)

// Measure sizes up v, and refuses one that has a cycle or nests too deep. It
// stops as soon as the total is past limit.
func Measure(v any, limit int64) (Size, error) {
	m := measurer{limit: limit}
	err := m.value(reflect.ValueOf(v), place{})
	if errors.Is(err, errTooDeep) {
		return m.Size, fmt.Errorf("the %.200s has a cycle, or nests more than %d deep", reflect.TypeOf(v).String(), MaxDepth)
	}
	return m.Size, nil
}

type measurer struct {
	Size
	limit int64
}

// place is where a value is in the whole.
type place struct {
	depth, hops int
	addressable bool // so that methods on its pointer are called
}

func (p place) inside(addressable bool) place {
	return place{depth: p.depth + 1, hops: p.hops, addressable: addressable}
}

func (p place) behind(addressable bool) place {
	return place{depth: p.depth, hops: p.hops + 1, addressable: addressable}
}

func (m *measurer) value(v reflect.Value, at place) error {
	switch {
	case at.hops > maxHops:
		return errTooDeep
	case m.Total() > m.limit:
		return errPastLimit
	}
	m.Rest++
	switch v.Kind() {
	case reflect.String:
		m.text(v.Len(), v.Type() == stringType)
		m.Special = m.Special || v.Type() == numberType
	case reflect.Pointer, reflect.Interface:
		m.Rest-- // it writes nothing itself
		return m.value(v.Elem(), at.behind(v.Kind() == reflect.Pointer))
	case reflect.Slice, reflect.Array, reflect.Map, reflect.Struct:
		return m.composite(v, at)
	}
	return nil
}

func (m *measurer) text(size int, plain bool) {
	if plain && size >= LongValue {
		m.Long += int64(size)
		return
	}
	m.Rest += int64(size)
	m.Token = max(m.Token, int64(size))
}

func (m *measurer) composite(v reflect.Value, at place) error {
	t := v.Type()
	if t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 {
		m.text(v.Len(), t == bytesType)
		return nil
	}
	known := infoOf(t)
	m.Special = m.Special || known.isBlob || known.usesEncoder
	if known.marshals || known.marshalsByPointer && at.addressable {
		return nil
	}
	if (t.Kind() == reflect.Slice || t.Kind() == reflect.Map) && v.IsNil() {
		return nil
	}
	if at.depth == MaxDepth {
		return errTooDeep
	}
	switch t.Kind() {
	case reflect.Struct:
		return m.fields(v, known.fields, at.inside(at.addressable))
	case reflect.Map:
		return m.entries(v, at.inside(false))
	}
	return m.elements(v, at.inside(at.addressable || t.Kind() == reflect.Slice))
}

func (m *measurer) fields(v reflect.Value, fields []field, at place) error {
	for i := range fields {
		f := &fields[i]
		value, err := v.FieldByIndexErr(f.index)
		if err != nil { // behind a nil embedded pointer
			continue
		}
		if f.optional && isEmpty(value) || f.omitZero && value.IsZero() {
			continue
		}
		if !f.optional {
			m.Rest += int64(len(f.name) + len(`"":,`))
		}
		here := at
		here.addressable = at.addressable || len(f.index) > 1 && value.CanAddr()
		if err := m.value(value, here); err != nil {
			return err
		}
	}
	return nil
}

func isEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Struct:
		return false
	case reflect.Slice, reflect.Array, reflect.Map:
		return v.Len() == 0
	}
	return v.IsZero()
}

func (m *measurer) entries(v reflect.Value, at place) error {
	if v.Len() == 0 {
		return nil
	}
	key := reflect.New(v.Type().Key()).Elem()
	value := reflect.New(v.Type().Elem()).Elem()
	for entry := v.MapRange(); entry.Next(); {
		m.Rest += int64(len(`"":,`))
		if key.Kind() == reflect.String {
			key.SetIterKey(entry)
			m.text(key.Len(), false)
		}
		value.SetIterValue(entry)
		if err := m.value(value, at); err != nil {
			return err
		}
	}
	return nil
}

func (m *measurer) elements(v reflect.Value, at place) error {
	count := min(int64(v.Len()), m.limit)
	m.Rest += count // commas
	if kind := v.Type().Elem().Kind(); reflect.Bool <= kind && kind <= reflect.Float64 {
		m.Rest += count
		return nil
	}
	for i := range v.Len() {
		if err := m.value(v.Index(i), at); err != nil {
			return err
		}
	}
	return nil
}
