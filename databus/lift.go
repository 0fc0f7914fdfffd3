package databus

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/internal/jsonopt"
)

const (
	// minPiece is the smallest string or []byte that is lifted. Below it, a
	// claim would cost about as much as it saves.
	minPiece = 4 << 10
	// maxPieces bounds the claims on values in memory. Further ones stay in the JSON.
	maxPieces = 100_000
)

// lifter encodes JSON and lifts large values out in the same pass. Its hooks
// are bound to it, so it is pooled whole.
type lifter struct {
	out     bytes.Buffer
	enc     jsontext.Encoder
	options json.Options
	pieces  []*piece
}

var lifters = sync.Pool{New: func() any {
	l := new(lifter)
	l.options = json.JoinOptions(jsonopt.Options, json.WithMarshalers(json.JoinMarshalers(
		json.MarshalToFunc(l.liftText), json.MarshalToFunc(l.liftBytes), json.MarshalToFunc(l.liftBlob))))
	return l
}}

// lift encodes v. The pieces share v's memory.
func lift(v any) (document, error) {
	l := lifters.Get().(*lifter)
	l.out.Reset()
	l.enc.Reset(&l.out, l.options)
	err := json.MarshalEncode(&l.enc, v)
	if err != nil {
		err = fmt.Errorf("at %.200q: %w", l.nextPath(), err)
	}
	doc := document{body: bytes.TrimSuffix(l.out.Bytes(), []byte("\n")), pieces: l.pieces}
	l.pieces = nil
	if l.out.Cap() <= maxPooled {
		doc.body = bytes.Clone(doc.body)
		lifters.Put(l)
	}
	return doc, err
}

// nextPath is the JSON Pointer of the value that the encoder was about to write.
func (l *lifter) nextPath() jsontext.Pointer {
	path := l.enc.StackPointer()
	kind, written := l.enc.StackIndex(l.enc.StackDepth())
	if written > 0 && (kind == '[' || atName(kind, written)) {
		path = path.Parent()
	}
	if kind == '[' {
		path = path.AppendToken(strconv.FormatInt(written, 10))
	}
	return path
}

// wants reports whether to lift a value. A user's marshaler may pass our
// options to an encoder of its own, whose offsets would mean nothing.
func (l *lifter) wants(enc *jsontext.Encoder, size int) bool {
	return size >= minPiece && enc == &l.enc && len(l.pieces) < maxPieces && !atName(enc.StackIndex(enc.StackDepth()))
}

func (l *lifter) liftText(enc *jsontext.Encoder, s *string) error {
	if !l.wants(enc, len(*s)) {
		return errors.ErrUnsupported
	}
	// The default encoder refuses invalid text by its path, and knows `json:",string"`.
	if quoted, _ := json.GetOption(enc.Options(), json.StringifyNumbers); quoted || !utf8.ValidString(*s) {
		return errors.ErrUnsupported
	}
	readOnly := unsafe.Slice(unsafe.StringData(*s), len(*s))
	return l.add(&piece{Claim: Claim{Kind: KindText}, data: readOnly})
}

func (l *lifter) liftBytes(enc *jsontext.Encoder, b *[]byte) error {
	if !l.wants(enc, len(*b)) {
		return errors.ErrUnsupported
	}
	return l.add(&piece{Claim: Claim{Kind: KindBytes}, data: *b})
}

func (l *lifter) liftBlob(enc *jsontext.Encoder, b *Blob) error {
	switch {
	case enc != &l.enc:
		return errors.ErrUnsupported
	case b.IsZero():
		return enc.WriteToken(jsontext.Null)
	case len(l.pieces) == maxEntries:
		return fmt.Errorf("%w: a message can have %d Blobs at most", ErrTooLarge, MaxClaims)
	}
	return l.add(&piece{Claim: Claim{Kind: KindStream}, blob: *b})
}

func (l *lifter) add(p *piece) error {
	if err := l.enc.WriteToken(jsontext.String("")); err != nil {
		return err
	}
	if l.enc.StackDepth() > 0 { // at the top, the offset would count a newline
		p.Path, p.at = string(l.enc.StackPointer()), int(l.enc.OutputOffset())-len(placeholder)
	}
	l.pieces = append(l.pieces, p)
	return nil
}
