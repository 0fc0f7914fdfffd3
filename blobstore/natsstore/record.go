package natsstore

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/internal/fault"
)

const recordVersion = 1

var errNotARecord = errors.New("the index has a message for this key that the store did not write")

// record says where a blob's bytes are: first in the chunks of an upload, and then
// in the tail. It is stored as a line of JSON, followed by the tail.
type record struct {
	Version   int    `json:"version"`
	Size      int64  `json:"size"`
	Upload    string `json:"upload,omitempty"`
	ChunkSize int64  `json:"chunkSize,omitempty"`

	tail []byte
}

func (r record) encode() []byte {
	r.Version = recordVersion
	line, _ := json.Marshal(r) // numbers and a string cannot fail
	return append(append(line, '\n'), r.tail...)
}

func decodeRecord(data []byte) (record, error) {
	var r record
	line, tail, _ := bytes.Cut(data, []byte("\n"))
	err := json.Unmarshal(line, &r)
	r.tail = tail
	// An ID with a wildcard in it would have a delete take other blobs' chunks.
	chunked := r.chunked() > 0 && r.ChunkSize > 0 && validName.MatchString(r.Upload)
	inline := r.chunked() == 0 && r.Upload == ""
	switch {
	case r.Version > recordVersion:
		return record{}, fmt.Errorf("the blob was %w", fault.ErrNewerFormat)
	case err != nil || r.Version != recordVersion || !chunked && !inline:
		return record{}, errNotARecord
	}
	return r, nil
}

// chunked is the number of bytes in chunks.
func (r record) chunked() int64 { return r.Size - int64(len(r.tail)) }

func (r record) chunkCount() int {
	if r.Upload == "" {
		return 0
	}
	return int((r.chunked()-1)/r.ChunkSize + 1)
}

func (r record) chunkLength(number int) int64 {
	return min(r.ChunkSize, r.chunked()-int64(number)*r.ChunkSize)
}
