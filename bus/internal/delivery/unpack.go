package delivery

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/zlib"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

var unpackers = map[string]func(io.Reader) (io.ReadCloser, error){
	"gzip":    codec.Gzip.NewReader,
	"x-gzip":  codec.Gzip.NewReader,
	"deflate": zlib.NewReader,
	"zlib":    zlib.NewReader,
	"zstd":    codec.Zstd.NewReader,
}

// otherPackings are compressions that there is no unpacker for. Any other word
// is passed over, because many producers name a character set in this property.
var otherPackings = []string{"br", "bzip2", "compress", "lz4", "lzma", "snappy", "xz", "zip"}

const maxPackings = 4

// unpack undoes a content encoding, such as "gzip" or "gzip, UTF-8".
func unpack(ctx context.Context, encoding string, body []byte, maxSize int64, reserve databus.Reserve) ([]byte, error) {
	names := strings.FieldsFunc(strings.ToLower(encoding), func(r rune) bool { return strings.ContainsRune(",:; ", r) })
	if len(names) > maxPackings {
		return nil, fmt.Errorf("its content encoding %.80q has more than %d parts", encoding, maxPackings)
	}
	for _, name := range slices.Backward(names) {
		if slices.Contains(otherPackings, name) {
			return nil, fmt.Errorf("its content encoding is %q, and claimbus unpacks gzip, deflate and zstd", name)
		}
		open := unpackers[name]
		if open == nil {
			continue
		}
		r, err := open(bytes.NewReader(body))
		if err == nil {
			body, err = readWithin(ctx, r, int64(len(body)), maxSize, reserve)
			_ = r.Close()
		}
		if err != nil {
			return nil, fmt.Errorf("unpacking its %s body: %w", name, err)
		}
	}
	return body, nil
}

// readWithin reads all of r, whose size is unknown, and reserves before it grows.
func readWithin(ctx context.Context, r io.Reader, packedSize, maxSize int64, reserve databus.Reserve) ([]byte, error) {
	var data []byte
	for {
		if int64(len(data)) > maxSize {
			return nil, fmt.Errorf("%w: it is over MaxMemory, which is %d bytes", databus.ErrTooLarge, maxSize)
		}
		if len(data) == cap(data) {
			room := min(max(2*int64(len(data)), 4*packedSize, bytes.MinRead)-1, maxSize) + 1
			if err := reserve(ctx, packedSize+int64(len(data))+room); err != nil {
				return nil, err
			}
			data = append(make([]byte, 0, room), data...)
		}
		n, err := r.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		if err == io.EOF && int64(len(data)) <= maxSize { // only the bare value is a clean end
			return data, nil
		}
		if err != nil && err != io.EOF {
			return nil, err
		}
	}
}
