package parts

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/claimbus/claimbus/internal/fault"
)

// Fetch asks for length bytes of a blob from offset. At or past the end, it
// returns the zero Range.
type Fetch func(ctx context.Context, offset, length int64) (Range, error)

// Range is an answer to a [Fetch].
type Range struct {
	Body    io.ReadCloser
	Length  int64  // of Body
	Total   int64  // of the blob
	Version string // differs once the blob is overwritten
}

// RangeHeader is the value of the HTTP header that asks for a range.
func RangeHeader(offset, length int64) string {
	return fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)
}

// HTTPRange reads the answer to a request for bytes from offset. It closes body
// if it fails.
func HTTPRange(body io.ReadCloser, offset int64, contentLength *int64, contentRange, etag *string) (Range, error) {
	r := Range{Body: body}
	if etag != nil {
		r.Version = *etag
	}
	var first, last int64
	if contentRange != nil {
		if _, err := fmt.Sscanf(*contentRange, "bytes %d-%d/%d", &first, &last, &r.Total); err == nil && first == offset {
			r.Length = last - first + 1
			return r, nil
		}
	} else if contentLength != nil && (offset == 0 || *contentLength == 0) { // the whole blob
		r.Length = *contentLength
		r.Total = *contentLength
		return r, nil
	}
	_ = body.Close()
	return Range{}, fmt.Errorf("%w: the server did not answer with the range that was asked for", fault.ErrUnavailable)
}

// Discard closes a range that was fetched only for its Total and Version. It
// reads a byte first, which frees the connection of a one-byte range for reuse.
func (r Range) Discard() {
	body := r.reader()
	_, _ = body.Read(make([]byte, 1))
	_ = body.Close()
}

// exactReader reads a range's body, and takes no early end for the real one.
type exactReader struct {
	io.ReadCloser
	length, left int64
}

func (r Range) reader() *exactReader {
	if r.Body == nil {
		r.Body = http.NoBody
	}
	return &exactReader{r.Body, r.Length, r.Length}
}

func (r *exactReader) Read(p []byte) (int, error) {
	if r.left <= 0 {
		return 0, io.EOF
	}
	n, err := r.ReadCloser.Read(p[:min(int64(len(p)), r.left)])
	r.left -= int64(n)
	if r.left == 0 {
		return n, nil
	}
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
