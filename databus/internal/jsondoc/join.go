package jsondoc

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/internal/pooled"
)

// ErrCorrupt means that a received Document is not what Encode makes.
var ErrCorrupt = errors.New("corrupt")

// JoinedSize is the size of the document as ordinary JSON, without its streams.
func (d Document[B]) JoinedSize() int64 {
	size := int64(len(d.Body))
	for _, v := range d.Values {
		if v.InMemory() {
			size += v.encodedSize()
		}
	}
	return size
}

// escapeSizes is how many bytes each byte of text takes in a JSON string.
var escapeSizes = func() (sizes [256]uint8) {
	for c := range sizes {
		sizes[c] = 1
		if c < utf8.RuneSelf {
			quoted, _ := jsontext.AppendQuote(nil, []byte{byte(c)})
			sizes[c] = uint8(len(quoted) - len(placeholder))
		}
	}
	return sizes
}()

// encodedSize is what the value takes between its quotes.
func (v *Value[B]) encodedSize() int64 {
	switch {
	case v.Streamed():
		return base64Size(v.Blob.Size())
	case v.Kind != Text:
		return base64Size(int64(len(v.Data)))
	}
	var size int64
	for _, c := range v.Data {
		size += int64(escapeSizes[c])
	}
	return size
}

func base64Size(size int64) int64 { return (size + 2) / 3 * 4 }

// Join puts the chosen values back into the JSON. It needs a Fetcher only if a
// stream is among them, which it writes straight into its place.
func (d Document[B]) Join(ctx context.Context, r Receiver[B], chosen func(*Value[B]) bool) (Document[B], error) {
	var streams []*Value[B]
	size, count := int64(len(d.Body)), 0
	for _, v := range d.Values {
		if !chosen(v) {
			continue
		}
		count++
		size += v.encodedSize()
		if v.Streamed() {
			streams = append(streams, v)
		}
	}
	if count == 0 {
		return d, nil
	}
	if len(streams) > 0 {
		if err := r.Allow(streams); err != nil {
			return Document[B]{}, err
		}
	}
	body, err := r.Memory.Make(ctx, size)
	if err != nil {
		return Document[B]{}, err
	}

	var kept []*Value[B]
	var gaps [][]byte // one for each stream
	done := 0
	for _, v := range d.Values {
		body = append(body, d.Body[done:v.offset]...)
		done = v.offset + len(placeholder)
		switch {
		case !chosen(v):
			kept = append(kept, v.shifted(len(body)-v.offset))
			body = append(body, placeholder...)
		case v.Streamed():
			body = append(body, '"')
			end := len(body) + int(v.encodedSize())
			gaps = append(gaps, body[len(body):end])
			body = append(body[:end], '"')
		case v.Kind == Text:
			body, err = jsontext.AppendQuote(body, v.Data)
			if err != nil {
				return Document[B]{}, fmt.Errorf("%w: property %.200q: %w", ErrCorrupt, v.Path, err)
			}
		default:
			body = append(base64.StdEncoding.AppendEncode(append(body, '"'), v.Data), '"')
		}
	}
	body = append(body, d.Body[done:]...)
	if len(streams) > 0 {
		err = r.Fetch(ctx, streams, func(i int, stream io.Reader) error { return readBase64(gaps[i], stream) })
	}
	return Document[B]{Body: body, Values: kept}, err
}

// readBase64 fills dst with the base64 of r, which must be just as long.
func readBase64(dst []byte, r io.Reader) error {
	buffer := pooled.Get()
	defer buffer.Release()
	const whole = pooled.Size / 3 * 3 // needs no padding
	for len(dst) > 0 {
		n, err := io.ReadFull(r, buffer[:whole])
		base64.StdEncoding.Encode(dst, buffer[:n])
		dst = dst[base64Size(int64(n)):]
		ended := err == io.ErrUnexpectedEOF && len(dst) == 0 // a wrapped one is r's own failure
		if err != nil && !ended {
			return err
		}
	}
	return nil
}
