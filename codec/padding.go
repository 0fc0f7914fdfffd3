package codec

import (
	"errors"
	"io"
	"sync/atomic"
)

// Every format has padding, or empty blocks, that a decompressor would skip for
// ever. So a stream may take only so many bytes for each that it yields, beyond
// the largest block and what is read ahead.
const (
	mostInputPerByte = 4
	inputAhead       = 8 << 20
)

var errPadding = errors.New("the compressed data goes on and on, and yields next to nothing")

// withoutPadding decompresses r through open, within those bounds.
func withoutPadding(r io.Reader, open func(io.Reader) (io.ReadCloser, error)) (io.ReadCloser, error) {
	input := &limitedInput{Reader: r}
	input.allowed.Store(inputAhead)
	decoded, err := open(input)
	if err != nil {
		return nil, err
	}
	return countedOutput{decoded, input}, nil
}

type limitedInput struct {
	io.Reader
	allowed atomic.Int64 // a parallel reader has a goroutine for its input
}

func (in *limitedInput) Read(p []byte) (int, error) {
	if in.allowed.Load() < 0 {
		return 0, errPadding
	}
	n, err := in.Reader.Read(p)
	in.allowed.Add(-int64(n))
	return n, err
}

type countedOutput struct {
	io.ReadCloser
	input *limitedInput
}

func (out countedOutput) Read(p []byte) (int, error) {
	n, err := out.ReadCloser.Read(p)
	out.input.allowed.Add(mostInputPerByte * int64(n))
	return n, err
}
