package codec

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// zstdWindow bounds what a forged frame can make a reader allocate.
const zstdWindow = 8 << 20

const (
	snappyBlock = 64 << 10
	s2Block     = 256 << 10
	// s2LargestBlock is the most that the format allows.
	s2LargestBlock = 4 << 20
)

// The compressors. Each writes its standard stream format, and every receiver
// reads them all.
var (
	// Zstd gives the smallest result.
	Zstd = &Compressor{name: "zst", memory: 4 << 20, newEncoder: newZstdEncoder}
	// Snappy is several times as fast as Zstd.
	Snappy = &Compressor{
		name:   "sz",
		memory: 256 << 10,
		newEncoder: func(blocks int) encoder {
			return s2.NewWriter(nil, s2.WriterSnappyCompat(), s2.WriterConcurrency(blocks))
		},
		newDecoder: func() decoder { return newS2Decoder(snappyBlock) },
	}
	// S2 is as fast as Snappy and smaller, but few languages besides Go read it.
	S2 = &Compressor{
		name:   "s2",
		memory: 2 << 20,
		newEncoder: func(blocks int) encoder {
			return s2.NewWriter(nil, s2.WriterBlockSize(s2Block), s2.WriterConcurrency(blocks))
		},
		newDecoder: func() decoder { return newS2Decoder(s2LargestBlock) },
	}
	// Gzip is the slowest, and every language reads it.
	Gzip = &Compressor{
		name:       "gz",
		memory:     1280 << 10,
		newEncoder: func(int) encoder { return gzip.NewWriter(nil) },
		newDecoder: func() decoder { return new(gzip.Reader) },
	}
)

// CompressorNamed returns the compressor with that [Compressor.Name], or nil.
func CompressorNamed(name string) *Compressor {
	for _, c := range []*Compressor{Zstd, Snappy, S2, Gzip} {
		if c.name == name {
			return c
		}
	}
	return nil
}

// Compressor is a compression format, with pooled state. It is safe for
// concurrent use.
type Compressor struct {
	name               string
	memory             int64
	newEncoder         func(blocks int) encoder
	newDecoder         func() decoder
	encoders, decoders sync.Pool
}

type encoder interface {
	io.WriteCloser
	Reset(io.Writer)
}

type decoder interface {
	io.Reader
	Reset(io.Reader) error
}

// Name is the format's file suffix, without the dot.
func (c *Compressor) Name() string { return c.name }

// Memory is about what one of its writers or readers holds.
func (c *Compressor) Memory() int64 { return c.memory }

// NewWriter compresses into w. Close ends the stream and leaves w open.
func (c *Compressor) NewWriter(w io.Writer) io.WriteCloser {
	enc := take(&c.encoders, c.serialEncoder)
	enc.Reset(w)
	return &pooledWriter{encoder: enc, pool: &c.encoders}
}

func (c *Compressor) serialEncoder() encoder { return c.newEncoder(1) }

// NewReader decompresses r. It fails if r goes on for megabytes and yields next
// to nothing. Close leaves r open, and must not overlap a Read.
func (c *Compressor) NewReader(r io.Reader) (io.ReadCloser, error) {
	return withoutPadding(r, c.newReader)
}

func (c *Compressor) newReader(r io.Reader) (io.ReadCloser, error) {
	if c == Zstd {
		dec, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return nil, err
		}
		return dec.IOReadCloser(), nil
	}
	dec := take(&c.decoders, c.newDecoder)
	if err := dec.Reset(r); err != nil {
		return nil, err
	}
	return &pooledReader{decoder: dec, pool: &c.decoders}, nil
}

// busy has a slot for each call that works from memory to memory. More of them
// than there are cores would gain nothing, and each holds a compressor's state.
var busy = make(chan struct{}, 2*runtime.GOMAXPROCS(0)+2)

func takeTurn() (done func()) {
	busy <- struct{}{}
	return func() { <-busy }
}

// Compress appends the compressed form of src to dst.
func (c *Compressor) Compress(dst, src []byte) []byte {
	out := bytes.NewBuffer(dst)
	_ = c.compress(out, src) // a bytes.Buffer does not fail
	return out.Bytes()
}

// CompressInto writes the compressed form of src to the start of dst, and
// returns its length. It stops, and reports false, as soon as dst is full.
func (c *Compressor) CompressInto(dst, src []byte) (n int, fits bool) {
	out := &fixedWriter{free: dst}
	err := c.compress(out, src)
	return len(dst) - len(out.free), err == nil
}

func (c *Compressor) compress(out io.Writer, src []byte) error {
	defer takeTurn()()
	w := c.NewWriter(out)
	_, err := w.Write(src)
	return errors.Join(err, w.Close())
}

type fixedWriter struct{ free []byte }

func (w *fixedWriter) Write(p []byte) (int, error) {
	if len(p) > len(w.free) {
		return 0, io.ErrShortBuffer
	}
	w.free = w.free[copy(w.free, p):]
	return len(p), nil
}

var errWrongSize = errors.New("the data does not decompress to its stated size")

// Decompress returns the size bytes that src holds. It allocates no more,
// whatever src claims.
func (c *Compressor) Decompress(src []byte, size int) ([]byte, error) {
	if c == Zstd {
		out, err := zstdBlocks.DecodeAll(src, make([]byte, 0, size+16)) // slack for its fast copy loop
		if err == nil && len(out) != size {
			err = errWrongSize
		}
		return out, err
	}
	defer takeTurn()()
	dec, err := c.NewReader(bytes.NewReader(src))
	if err != nil {
		return nil, err
	}
	defer dec.Close()
	out := make([]byte, size)
	if _, err := io.ReadFull(dec, out); err != nil {
		return nil, errors.Join(errWrongSize, err)
	}
	if n, err := dec.Read(make([]byte, 1)); n > 0 || !errors.Is(err, io.EOF) {
		return nil, errWrongSize
	}
	return out, nil
}

// With a concurrency of one, the encoder starts no goroutine, so the pool may
// drop it unclosed.
func newZstdEncoder(blocks int) encoder {
	return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(blocks),
		zstd.WithWindowSize(1<<20), zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true)))
}

// zstdBlocks pools its own state. A zstd decoder holds a channel, so one from a
// sync.Pool could cross from one testing/synctest bubble to another, which is fatal.
var zstdBlocks = must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecoderMaxWindow(zstdWindow),
	zstd.WithDecodeAllCapLimit(true)))

// must is for constructors whose options are constant.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type s2Decoder struct{ *s2.Reader }

func newS2Decoder(largestBlock int) s2Decoder {
	return s2Decoder{s2.NewReader(nil, s2.ReaderAllocBlock(snappyBlock), s2.ReaderMaxBlockSize(largestBlock))}
}

func (d s2Decoder) Reset(r io.Reader) error {
	d.Reader.Reset(r)
	return nil
}
