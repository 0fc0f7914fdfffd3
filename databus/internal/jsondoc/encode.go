package jsondoc

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf8"
	"unsafe"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/databus/internal/memory"
	"github.com/claimbus/claimbus/internal/jsonopt"
	"github.com/claimbus/claimbus/internal/jsontype"
)

const (
	// MinValue is the smallest string or []byte that is taken out. Below it, a
	// claim would cost about as much as it saves.
	MinValue = jsontype.LongValue
	// MaxInMemory bounds the strings and byte slices that are taken out. Further
	// ones stay in the JSON.
	MaxInMemory = 100_000
	// MaxValues bounds all of a Document's values.
	MaxValues = 2 * MaxInMemory
	// ValueOverhead is about what it takes to keep track of one value.
	ValueOverhead = 512

	// A value stays in the JSON unless it is this many times as long as its path,
	// so that even an escaped path takes less room than the value.
	leastValuePerPath = 8
	// maxWastedPaths is how many bytes of such long paths are worked out, before
	// all further values stay in the JSON.
	maxWastedPaths = 32 << 20
	// smallBody is written to an encoder's own buffer, and then copied.
	smallBody = 32 << 10
)

// Why a value was not encoded.
var (
	ErrTooLarge     = errors.New("the JSON is past its limit")
	ErrTooManyBlobs = errors.New("the JSON has too many blobs")
)

// encoder writes JSON, and takes values out in the same pass. Its hooks are
// bound to it, so it is pooled whole.
type encoder[B Blob] struct {
	enc    jsontext.Encoder
	hooked json.Options
	small  []byte
	encoding[B]
}

// encoding is an encoder's state for one message.
type encoding[B Blob] struct {
	ctx      context.Context
	memory   *memory.Account
	limit    int64
	expected int64 // the least size of the body

	large  []byte // the body, once it has outgrown small
	values []*Value[B]
	paths  int64 // bytes in the paths of blobs
	wasted int64 // bytes in the paths that were too long to use
	failed error // the encoder would wrap it
}

func newEncoder[B Blob]() *encoder[B] {
	e := &encoder[B]{small: make([]byte, 0, smallBody)}
	e.hooked = jsonopt.Writing(json.MarshalToFunc(e.writeText), json.MarshalToFunc(e.writeBytes), json.MarshalToFunc(e.writeBlob))
	return e
}

// Encode encodes v, unless it is sure to take more than limit bytes. The
// document's values share v's memory.
func (c *Codec[B]) Encode(ctx context.Context, account *memory.Account, v any, limit int64) (Document[B], error) {
	size, err := jsontype.Measure(v, limit)
	if err != nil {
		return Document[B]{}, err
	}
	if size.Total() > limit {
		return Document[B]{}, ErrTooLarge
	}
	if size.Rest > smallBody {
		// The library holds a whole token, in a buffer that grows, before it writes it.
		held := 2 * size.Token
		if err := account.Expect(ctx, withSlack(size.Rest)+held); err != nil {
			return Document[B]{}, err
		}
		if err := account.Take(ctx, held); err != nil {
			return Document[B]{}, err
		}
		defer account.Release(held)
	}

	e, ok := c.encoders.Get().(*encoder[B])
	if !ok {
		e = newEncoder[B]()
	}
	e.encoding = encoding[B]{ctx: ctx, memory: account, limit: limit, expected: size.Rest}
	options := jsonopt.Plain
	if size.Long > 0 || size.Special {
		options = e.hooked
	}
	doc, err := e.encode(v, options)
	if err == nil && e.large == nil { // else the library's buffer may be large too
		e.encoding = encoding[B]{}
		c.encoders.Put(e)
	}
	return doc, err
}

// withSlack allows for the digits, escapes and base64 that a measure leaves out.
func withSlack(size int64) int64 { return size + size/2 }

func (e *encoder[B]) encode(v any, options json.Options) (Document[B], error) {
	e.small = e.small[:0]
	e.enc.Reset(e, options)
	err := json.MarshalEncode(&e.enc, v)
	if e.failed != nil {
		return Document[B]{}, e.failed
	}
	if err != nil {
		return Document[B]{}, fmt.Errorf("at %.200q: %w", e.nextPath(), err)
	}
	body := e.large
	if body == nil {
		body, err = e.memory.Clone(e.ctx, e.small)
		if err != nil {
			return Document[B]{}, err
		}
	}
	return Document[B]{Body: body[:len(body)-len("\n")], Values: e.values}, nil
}

// Write takes the library's output.
func (e *encoder[B]) Write(p []byte) (int, error) {
	if e.large == nil && len(e.small)+len(p) <= smallBody {
		e.small = append(e.small, p...)
		return len(p), nil
	}
	most := e.limit + int64(len("\n"))
	more := int64(len(e.small) + len(p))
	if int64(len(e.large))+more > most {
		return 0, e.fail(ErrTooLarge)
	}
	if e.large == nil {
		more = max(more, min(withSlack(e.expected), most))
	}
	grown, err := e.memory.Grow(e.ctx, e.large, more, most)
	if err != nil {
		return 0, e.fail(err)
	}
	e.large = append(append(grown, e.small...), p...)
	e.small = e.small[:0]
	return len(p), nil
}

func (e *encoder[B]) fail(err error) error {
	e.failed = err
	return err
}

// nextPath is the JSON Pointer of the value that the encoder is about to write.
func (e *encoder[B]) nextPath() jsontext.Pointer {
	path := e.enc.StackPointer()
	kind, written := e.enc.StackIndex(e.enc.StackDepth())
	if written > 0 && (kind == '[' || jsonopt.AtName(kind, written)) {
		path = path.Parent()
	}
	if kind == '[' {
		path = path.AppendToken(strconv.FormatInt(written, 10))
	}
	return path
}

// mayTakeOut checks enc, because a user's marshaler may pass our options to an
// encoder of its own, whose offsets would mean nothing.
func (e *encoder[B]) mayTakeOut(enc *jsontext.Encoder, size int) bool {
	return size >= MinValue && enc == &e.enc && len(e.values) < MaxInMemory && e.wasted < maxWastedPaths &&
		!jsonopt.AtName(enc.StackIndex(enc.StackDepth()))
}

// A hook returns errors.ErrUnsupported to leave a value to the library.

func (e *encoder[B]) writeText(enc *jsontext.Encoder, s *string) error {
	if !e.mayTakeOut(enc, len(*s)) || jsonopt.IsQuoted(enc.Options()) {
		return errors.ErrUnsupported
	}
	if !utf8.ValidString(*s) {
		return e.fail(fmt.Errorf("at %.200q: invalid UTF-8", e.nextPath()))
	}
	readOnly := unsafe.Slice(unsafe.StringData(*s), len(*s))
	return e.takeOutData(Text, readOnly)
}

func (e *encoder[B]) writeBytes(enc *jsontext.Encoder, b *[]byte) error {
	if !e.mayTakeOut(enc, len(*b)) {
		return errors.ErrUnsupported
	}
	return e.takeOutData(Bytes, *b)
}

func (e *encoder[B]) takeOutData(kind Kind, data []byte) error {
	path := string(e.nextPath())
	if len(path) > len(data)/leastValuePerPath {
		e.wasted += int64(len(path))
		return errors.ErrUnsupported
	}
	return e.takeOut(&Value[B]{Path: path, Kind: kind, Data: data})
}

func (e *encoder[B]) writeBlob(enc *jsontext.Encoder, blob *B) error {
	switch {
	case enc != &e.enc:
		return errors.ErrUnsupported
	case (*blob).IsZero():
		return enc.WriteToken(jsontext.Null)
	case len(e.values) == MaxValues:
		return e.fail(ErrTooManyBlobs)
	}
	path := string(e.nextPath())
	e.paths += int64(len(path))
	if e.paths > e.limit {
		return e.fail(ErrTooLarge)
	}
	return e.takeOut(&Value[B]{Path: path, Kind: Stream, Blob: *blob})
}

func (e *encoder[B]) takeOut(v *Value[B]) error {
	if err := e.memory.Take(e.ctx, ValueOverhead+int64(len(v.Path))); err != nil {
		return e.fail(err)
	}
	if err := e.enc.WriteToken(jsontext.String("")); err != nil {
		return err
	}
	if e.enc.StackDepth() > 0 { // at the top, the offset would count a newline
		v.offset = int(e.enc.OutputOffset()) - len(placeholder)
	}
	e.values = append(e.values, v)
	return nil
}
