package transport

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/internal/fault"
)

// The format is described in docs/drivers/framing.md.
const (
	// frameMagic starts no UTF-8 text, and is a whole number of base64 groups,
	// so that every text frame starts with textMagic.
	frameMagic   = "\x89CLBUS"
	textMagic    = "iUNMQlVT"
	frameVersion = 1
	lengthSize   = 4
)

var errFrameCut = errors.New("the frame is cut short")

// FrameSize is the length of [Frame]'s result.
func FrameSize(e *Envelope) int {
	const lengths = 5 // ID, type, content type, headers, body
	n := len(frameMagic) + 1 + lengths*lengthSize + len(e.ID) + len(e.Type) + len(e.ContentType) + len(e.Body)
	for name, value := range e.Headers {
		n += 2*lengthSize + len(name) + len(value)
	}
	return n
}

// Frame puts a whole envelope, of less than 4 GiB, into one string of bytes.
// Equal envelopes give equal frames.
func Frame(e *Envelope) []byte { return AppendFrame(make([]byte, 0, FrameSize(e)), e) }

// AppendFrame appends e's [Frame] to b.
func AppendFrame(b []byte, e *Envelope) []byte {
	b = append(append(b, frameMagic...), frameVersion)
	b = appendField(b, e.ID)
	b = appendField(b, e.Type)
	b = appendField(b, e.ContentType)
	b = binary.BigEndian.AppendUint32(b, uint32(len(e.Headers)))
	names := slices.AppendSeq(make([]string, 0, 16), maps.Keys(e.Headers))
	slices.Sort(names)
	for _, name := range names {
		b = appendField(appendField(b, name), e.Headers[name])
	}
	return appendField(b, e.Body)
}

func appendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(field))), field...)
}

// Unframe undoes [Frame]. The envelope's body shares data's memory.
//
// If data is not a frame, framed is false. Then, and with an error, the
// envelope has data as its body and nothing else. A frame of a later version
// gives an error that matches [ErrNewerFormat].
func Unframe(data []byte) (e Envelope, framed bool, err error) {
	rest, framed := bytes.CutPrefix(data, []byte(frameMagic))
	if !framed {
		return Envelope{Body: data}, false, nil
	}
	e, err = readFrame(rest)
	if err != nil {
		return Envelope{Body: data}, true, err
	}
	return e, true, nil
}

func readFrame(data []byte) (Envelope, error) {
	switch {
	case len(data) == 0:
		return Envelope{}, errFrameCut
	case data[0] > frameVersion:
		return Envelope{}, fmt.Errorf("frame version %d: %w", data[0], fault.ErrNewerFormat)
	case data[0] == 0:
		return Envelope{}, errors.New("there is no frame version 0")
	}
	r := frameReader{rest: data[1:]}
	e := Envelope{ID: string(r.field()), Type: string(r.field()), ContentType: string(r.field())}
	if count := r.length(); count > 0 {
		// The count is not trusted: the map grows only with what is really there.
		e.Headers = make(map[string]string, min(count, 16))
		for i := range count {
			name, value := r.field(), r.field()
			if r.cut {
				break
			}
			e.Headers[string(name)] = string(value)
			if len(e.Headers) <= i {
				return Envelope{}, errors.New("the frame repeats a header")
			}
		}
	}
	e.Body = r.field()
	switch {
	case r.cut:
		return Envelope{}, errFrameCut
	case len(r.rest) > 0:
		return Envelope{}, fmt.Errorf("%d bytes follow the frame", len(r.rest))
	}
	return e, nil
}

// FrameHeader reads one header from the start of a frame, which need not have its
// body. known is false if start ends too soon to tell. What is not a frame of this
// version has no headers.
func FrameHeader(start []byte, name string) (value string, known bool) {
	const lead = frameMagic + string(rune(frameVersion))
	rest, framed := bytes.CutPrefix(start, []byte(lead))
	if !framed {
		return "", len(start) >= len(lead)
	}
	r := frameReader{rest: rest}
	r.field() // the ID
	r.field() // the type
	r.field() // the content type
	for count := r.length(); count > 0 && !r.cut; count-- {
		other, value := r.field(), r.field()
		if string(other) == name {
			return string(value), !r.cut
		}
	}
	return "", !r.cut
}

// frameReader yields empty fields once it has run out of bytes.
type frameReader struct {
	rest []byte
	cut  bool
}

// length reads a length or a count, neither of which can pass the bytes left.
func (r *frameReader) length() int {
	if len(r.rest) >= lengthSize {
		n, rest := binary.BigEndian.Uint32(r.rest), r.rest[lengthSize:]
		if uint64(n) <= uint64(len(rest)) {
			r.rest = rest
			return int(n)
		}
	}
	r.rest = nil
	r.cut = true
	return 0
}

func (r *frameReader) field() []byte {
	n := r.length()
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

// FrameTextSize is the length of [FrameText]'s result.
func FrameTextSize(e *Envelope) int { return base64.StdEncoding.EncodedLen(FrameSize(e)) }

// FrameText is [Frame] in base64, for brokers that carry only text.
func FrameText(e *Envelope) string { return base64.StdEncoding.EncodeToString(Frame(e)) }

// UnframeText undoes [FrameText]. If text is not a frame, framed is false.
// Then, and with an error, the envelope has text as its body and nothing else.
func UnframeText(text string) (e Envelope, framed bool, err error) {
	if !strings.HasPrefix(text, textMagic) {
		return Envelope{Body: []byte(text)}, false, nil
	}
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return Envelope{Body: []byte(text)}, true, fmt.Errorf("decode the frame: %w", err)
	}
	e, _, err = Unframe(data)
	if err != nil {
		return Envelope{Body: []byte(text)}, true, err
	}
	return e, true, nil
}

// ErrNewerFormat reports a frame or a schema that this version cannot read.
var ErrNewerFormat = fault.ErrNewerFormat
