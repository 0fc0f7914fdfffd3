package databus

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/internal/jsonopt"
)

// placeholder stands in the JSON for each piece.
const placeholder = `""`

// document is a serialized message with its large values lifted out, so that
// they are neither escaped nor copied.
type document struct {
	body   []byte
	pieces []*piece // in the order of their placeholders
}

// piece is a lifted value.
type piece struct {
	Claim
	at int // offset of the placeholder in the body
	// before is where the token ahead of the placeholder ends, which is where a
	// decoder stands when it asks how to decode the piece.
	before int

	data []byte // its bytes, unless it is streamed
	blob Blob   // set while it is streamed
	head *head  // set for a stream that has been opened to look at its start
}

func (p *piece) streamed() bool { return !p.blob.IsZero() }

// memory is the size of the document without its streams.
func (d document) memory() int64 {
	size := int64(len(d.body))
	for _, p := range d.pieces {
		size += int64(len(p.data))
	}
	return size
}

// appendJSON appends the piece as ordinary JSON.
func (p *piece) appendJSON(dst []byte) ([]byte, error) {
	if p.Kind == KindText {
		return jsontext.AppendQuote(dst, p.data)
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), p.data), '"'), nil
}

// leastJSONSize is the size of the document as ordinary JSON if no text needs
// escaping.
func (d document) leastJSONSize() int64 {
	size := int64(len(d.body))
	for _, p := range d.pieces {
		if p.Kind == KindText {
			size += int64(len(p.data))
		} else {
			size += int64(base64.StdEncoding.EncodedLen(len(p.data)))
		}
	}
	return size
}

// joined puts every piece that is in memory back into the JSON.
func (d document) joined() (document, error) {
	if len(d.pieces) == 0 {
		return d, nil
	}
	out := document{body: make([]byte, 0, d.leastJSONSize())}
	done := 0
	for _, p := range d.pieces {
		out.body = append(out.body, d.body[done:p.at]...)
		done = p.at + len(placeholder)
		if p.streamed() {
			out.pieces = append(out.pieces, p.shifted(len(out.body)-p.at))
			out.body = append(out.body, placeholder...)
			continue
		}
		var err error
		if out.body, err = p.appendJSON(out.body); err != nil {
			return document{}, corrupt("property %q: %w", p.Path, err)
		}
	}
	out.body = append(out.body, d.body[done:]...)
	return out, nil
}

func (p *piece) shifted(by int) *piece {
	moved := *p
	moved.at += by
	moved.before = max(p.before+by, 0)
	return &moved
}

// locate finds each piece's placeholder by its path, and orders the pieces.
func locate(body []byte, pieces []*piece) (document, error) {
	byPath := make(map[jsontext.Pointer]*piece, len(pieces))
	longest := 0
	for _, p := range pieces {
		byPath[jsontext.Pointer(p.Path)] = p
		longest = max(longest, len(p.Path))
	}
	doc := document{body: body}
	dec := jsontext.NewDecoder(bytes.NewBuffer(body), jsonopt.Options)
	for len(byPath) > 0 {
		before := int(dec.InputOffset())
		isName := atName(dec.StackIndex(dec.StackDepth()))
		token, err := dec.ReadToken()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return document{}, corrupt("%w", err)
		}
		at := int(dec.InputOffset()) - len(placeholder)
		if token.Kind() != '"' || isName || dec.StackDepth() > longest || string(body[at:at+len(placeholder)]) != placeholder || token.String() != "" {
			continue
		}
		if path := dec.StackPointer(); byPath[path] != nil {
			p := byPath[path]
			p.at, p.before = at, before
			doc.pieces = append(doc.pieces, p)
			delete(byPath, path)
		}
	}
	if len(doc.pieces) != len(pieces) {
		return document{}, corrupt("a claim names no property of the message")
	}
	return doc, nil
}

// atName reports whether an object's next token is a member's name.
func atName(kind jsontext.Kind, tokens int64) bool { return kind == '{' && tokens%2 == 0 }

// elements splits a document that is a JSON array.
func (d document) elements() ([]document, error) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(d.body), jsonopt.Options)
	if token, err := dec.ReadToken(); err != nil || token.Kind() != '[' {
		return nil, corrupt("the body is not a JSON array")
	}
	var elements []document
	for rest := d.pieces; dec.PeekKind() != ']'; {
		value, err := readValue(dec, d.body)
		if err != nil {
			return nil, corrupt("%w", err)
		}
		element, end := document{body: value}, int(dec.InputOffset())
		for ; len(rest) > 0 && rest[0].at < end; rest = rest[1:] {
			element.pieces = append(element.pieces, rest[0].shifted(len(value)-end))
		}
		elements = append(elements, element)
	}
	return elements, nil
}
