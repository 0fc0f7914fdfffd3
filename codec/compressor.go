package codec

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
)

// zstdWindow bounds what a forged frame can make a reader allocate.
const zstdWindow = 8 << 20

const snappyBlock = 64 << 10

// The compressors. Each writes its standard stream format, and every receiver
// reads them all.
var (
	// Zstd gives the smallest result.
	Zstd = &Compressor{name: "zst", newEncoder: newZstdEncoder}
	// Snappy is several times as fast as Zstd.
	Snappy = &Compressor{name: "sz", newDecoder: newS2Decoder, newEncoder: func(blocks int) encoder {
		return s2.NewWriter(nil, s2.WriterSnappyCompat(), s2.WriterConcurrency(blocks))
	}}
	// S2 is as fast as Snappy and smaller, but few languages besides Go read it.
	S2 = &Compressor{name: "s2", newDecoder: newS2Decoder, newEncoder: func(blocks int) encoder {
		return s2.NewWriter(nil, s2.WriterConcurrency(blocks))
	}}
	// Gzip is the slowest, and every language reads it.
	Gzip = &Compressor{
		name:       "gz",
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

// NewWriter compresses into w. Close ends the stream and leaves w open.
func (c *Compressor) NewWriter(w io.Writer) io.WriteCloser {
	enc := take(&c.encoders, c.serialEncoder)
	enc.Reset(w)
	return &pooledWriter{encoder: enc, pool: &c.encoders}
}

func (c *Compressor) serialEncoder() encoder { return c.newEncoder(1) }

// NewReader decompresses r. Close leaves r open, and must not overlap a Read.
func (c *Compressor) NewReader(r io.Reader) (io.ReadCloser, error) {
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

// Compress appends the compressed form of src to dst.
func (c *Compressor) Compress(dst, src []byte) []byte {
	enc := take(&c.encoders, c.serialEncoder)
	defer c.encoders.Put(enc)
	out := bytes.NewBuffer(dst)
	enc.Reset(out)
	_, _ = enc.Write(src) // a bytes.Buffer does not fail
	_ = enc.Close()
	enc.Reset(nil)
	return out.Bytes()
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

func take[T any](pool *sync.Pool, build func() T) T {
	if v, ok := pool.Get().(T); ok {
		return v
	}
	return build()
}

type pooledWriter struct {
	encoder encoder // nil once closed
	pool    *sync.Pool
}

func (w *pooledWriter) Write(p []byte) (int, error) {
	if w.encoder == nil {
		return 0, fs.ErrClosed
	}
	return w.encoder.Write(p)
}

func (w *pooledWriter) Close() error {
	if w.encoder == nil {
		return nil
	}
	err := w.encoder.Close()
	w.encoder.Reset(nil)
	w.pool.Put(w.encoder)
	w.encoder = nil
	return err
}

type pooledReader struct {
	decoder decoder // nil once closed
	pool    *sync.Pool
}

func (r *pooledReader) Read(p []byte) (int, error) {
	if r.decoder == nil {
		return 0, fs.ErrClosed
	}
	return r.decoder.Read(p)
}

func (r *pooledReader) Close() error {
	if r.decoder != nil {
		r.pool.Put(r.decoder)
		r.decoder = nil
	}
	return nil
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

func newS2Decoder() decoder { return s2Decoder{s2.NewReader(nil, s2.ReaderAllocBlock(snappyBlock))} }

func (d s2Decoder) Reset(r io.Reader) error {
	d.Reader.Reset(r)
	return nil
}
