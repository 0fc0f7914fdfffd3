package jsondoc

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/internal/jsonopt"
)

// pathHash stands for a JSON Pointer. A child's follows from its parent's and
// its own name, so a long path costs nothing more for each value below it.
type pathHash uint64

var seed = maphash.MakeSeed()

func (parent pathHash) child(name string) pathHash {
	return pathHash(maphash.Comparable(seed, [2]uint64{uint64(parent), maphash.String(seed, name)}))
}

var errNoPlace = errors.New("a claim names no property of the message")

// Locate finds each value's placeholder by its path: the first "" that is there.
func Locate[B Blob](body []byte, values []*Value[B]) (Document[B], error) {
	l := locator[B]{
		dec:     jsontext.NewDecoder(bytes.NewBuffer(body), jsonopt.Options),
		waiting: make(map[pathHash]*Value[B], len(values)),
		doc:     Document[B]{Body: body},
	}
	for _, v := range values {
		var hash pathHash
		for name := range jsontext.Pointer(v.Path).Tokens() {
			hash = hash.child(name)
		}
		l.waiting[hash] = v
	}
	if err := l.value(0); err != nil {
		return Document[B]{}, err
	}
	if len(l.doc.Values) != len(values) {
		return Document[B]{}, errNoPlace
	}
	return l.doc, nil
}

type locator[B Blob] struct {
	dec     *jsontext.Decoder
	waiting map[pathHash]*Value[B]
	doc     Document[B]
}

// value reads the value at a path, or until all are found.
func (l *locator[B]) value(path pathHash) error {
	previousEnd := int(l.dec.InputOffset())
	if kind := l.dec.PeekKind(); kind == '{' || kind == '[' {
		return l.children(path, kind)
	}
	text, err := l.dec.ReadValue()
	v := l.waiting[path]
	if err != nil || v == nil || string(text) != placeholder {
		return err
	}
	if string(l.dec.StackPointer()) != v.Path {
		return errNoPlace
	}
	v.offset = int(l.dec.InputOffset()) - len(placeholder)
	v.previousEnd = previousEnd
	l.doc.Values = append(l.doc.Values, v)
	delete(l.waiting, path)
	return nil
}

func (l *locator[B]) children(path pathHash, kind jsontext.Kind) error {
	if _, err := l.dec.ReadToken(); err != nil {
		return err
	}
	for i := 0; len(l.waiting) > 0; i++ {
		if next := l.dec.PeekKind(); next == '}' || next == ']' {
			_, err := l.dec.ReadToken()
			return err
		}
		name, err := l.childName(kind, i)
		if err != nil {
			return err
		}
		if err := l.value(path.child(name)); err != nil {
			return err
		}
	}
	return nil
}

func (l *locator[B]) childName(kind jsontext.Kind, i int) (string, error) {
	if kind == '[' {
		return strconv.Itoa(i), nil
	}
	token, err := l.dec.ReadToken()
	return token.String(), err
}

// CheckPaths refuses a document whose values a receiver would put elsewhere. That
// takes an object with a name twice, as a map has whose keys marshal alike.
func (d Document[B]) CheckPaths() error {
	if len(d.Values) == 0 {
		return nil
	}
	copies := make([]*Value[B], len(d.Values))
	for i, v := range d.Values {
		copies[i] = &Value[B]{Path: v.Path, offset: -1}
	}
	_, _ = Locate(d.Body, copies) // the offsets tell
	for i, v := range d.Values {
		if copies[i].offset != v.offset {
			return fmt.Errorf("the message has two properties at %.200q", v.Path)
		}
	}
	return nil
}

// Elements splits a document that is a JSON array. take is called before each
// element is added.
func (d Document[B]) Elements(take func() error) ([]Document[B], error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(d.Body), jsonopt.Options)
	if token, err := dec.ReadToken(); err != nil || token.Kind() != '[' {
		return nil, fmt.Errorf("%w: the body is not a JSON array", ErrCorrupt)
	}
	var elements []Document[B]
	values := d.Values
	for dec.PeekKind() != ']' {
		body, err := ReadValue(dec, d.Body)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
		}
		if err := take(); err != nil {
			return nil, err
		}
		element := Document[B]{Body: body}
		end := int(dec.InputOffset())
		for len(values) > 0 && values[0].offset < end {
			element.Values = append(element.Values, values[0].shifted(len(body)-end))
			values = values[1:]
		}
		elements = append(elements, element)
	}
	return elements, nil
}

// ReadValue returns the next value as a slice of input, which dec is reading,
// so that it outlives the decoder's next call.
func ReadValue(dec *jsontext.Decoder, input []byte) ([]byte, error) {
	value, err := dec.ReadValue()
	end := int(dec.InputOffset())
	return input[end-len(value) : end : end], err
}
