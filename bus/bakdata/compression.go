package bakdata

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/claimbus/claimbus/codec"
)

// The serde stores its whole buffer, so zeros follow the compressed data. Decoders
// take those for a broken second frame, so each format here finds its own end.

const uncompressed = "\x00"

// formats are the compressions, by the byte in their header.
var formats = map[string]struct {
	name string
	open func(blob []byte) (io.ReadCloser, error)
}{
	"\x01": {"gzip", openGzip},
	"\x02": {"snappy", openSnappy},
	"\x03": {"LZ4", openLZ4},
	"\x04": {"zstd", openZstd},
}

// checkEnd checks that the compressed data ends within blob, and that only zeros follow.
func checkEnd(blob []byte, end int64) error {
	if end > int64(len(blob)) {
		return io.ErrUnexpectedEOF
	}
	if len(bytes.TrimLeft(blob[end:], "\x00")) > 0 {
		return errors.New("more follows the compressed data")
	}
	return nil
}

func openGzip(blob []byte) (io.ReadCloser, error) {
	r, err := gzip.NewReader(bytes.NewReader(blob))
	if err != nil {
		return nil, err
	}
	r.Multistream(false)
	return r, nil
}

func openLZ4(blob []byte) (io.ReadCloser, error) {
	const (
		headerSize                                 = 7
		blockChecksums, contentSize, frameChecksum = 1 << 4, 1 << 3, 1 << 2
		sizeMask                                   = 1<<31 - 1
	)
	if len(blob) < headerSize {
		return nil, io.ErrUnexpectedEOF
	}
	sizeOf := func(flag byte, size int64) int64 {
		if blob[4]&flag == 0 {
			return 0
		}
		return size
	}
	end := headerSize + sizeOf(contentSize, 8)
	for end+4 <= int64(len(blob)) && binary.LittleEndian.Uint32(blob[end:]) != 0 {
		end += 4 + int64(binary.LittleEndian.Uint32(blob[end:])&sizeMask) + sizeOf(blockChecksums, 4)
	}
	end += 4 + sizeOf(frameChecksum, 4)
	if err := checkEnd(blob, end); err != nil {
		return nil, err
	}
	return io.NopCloser(lz4.NewReader(bytes.NewReader(blob[:end]))), nil
}

func openZstd(blob []byte) (io.ReadCloser, error) {
	const blockHeaderSize, repeatedByte = 3, 1
	var header zstd.Header
	if err := header.Decode(blob); err != nil {
		return nil, err
	}
	end := int64(header.HeaderSize)
	for last := false; !last; {
		if end+blockHeaderSize > int64(len(blob)) {
			return nil, io.ErrUnexpectedEOF
		}
		block := int64(blob[end]) | int64(blob[end+1])<<8 | int64(blob[end+2])<<16
		last = block&1 == 1
		kind, size := block>>1&3, block>>3
		if kind == repeatedByte {
			size = 1
		}
		end += blockHeaderSize + size
	}
	if header.HasCheckSum {
		end += 4
	}
	if err := checkEnd(blob, end); err != nil {
		return nil, err
	}
	return codec.Zstd.NewReader(bytes.NewReader(blob[:end]))
}

const (
	snappyMagic      = "\x82SNAPPY\x00"
	snappyHeaderSize = 16
	// largestSnappyBlock bounds what a forged block allocates. Kafka's are 32 KiB.
	largestSnappyBlock = 4 << 20
)

// snappyReader reads snappy-java's framing: a header, then blocks that each have their length first.
type snappyReader struct {
	rest    []byte
	space   []byte
	decoded []byte // the part of space that is still to be read
}

func openSnappy(blob []byte) (io.ReadCloser, error) {
	if len(blob) < snappyHeaderSize || !bytes.HasPrefix(blob, []byte(snappyMagic)) {
		return nil, errors.New("it does not start with snappy-java's header")
	}
	return io.NopCloser(&snappyReader{rest: blob[snappyHeaderSize:]}), nil
}

func (r *snappyReader) Read(p []byte) (int, error) {
	for len(r.decoded) == 0 {
		if err := r.decodeBlock(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.decoded)
	r.decoded = r.decoded[n:]
	return n, nil
}

func (r *snappyReader) decodeBlock() error {
	if len(r.rest) < 4 || binary.BigEndian.Uint32(r.rest) == 0 {
		if err := checkEnd(r.rest, 0); err != nil {
			return err
		}
		return io.EOF
	}
	end := 4 + int64(binary.BigEndian.Uint32(r.rest))
	if end > int64(len(r.rest)) {
		return io.ErrUnexpectedEOF
	}
	block := r.rest[4:end]
	r.rest = r.rest[end:]
	size, err := snappy.DecodedLen(block)
	if err != nil {
		return err
	}
	if size > largestSnappyBlock {
		return fmt.Errorf("a block has %d bytes", size)
	}
	r.space, err = snappy.Decode(r.space[:cap(r.space)], block)
	r.decoded = r.space
	return err
}
