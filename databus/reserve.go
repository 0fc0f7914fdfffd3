package databus

import (
	"context"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/pooled"
)

// Reserve waits until one message may take total bytes of memory. It is called
// again, with a larger total, whenever the message turns out to need more. Calls
// for one message never overlap. Its error ends the work on the message.
type Reserve func(ctx context.Context, total int64) error

// What a stream holds, besides its compressor.
const (
	copyMemory   = 2 * pooled.Size
	cipherMemory = 640 << 10
)

// streamMemory is about what it takes to upload or download one blob, without
// what the store's driver holds.
func streamMemory(c *codec.Compressor, cipher codec.Cipher) int64 {
	size := int64(copyMemory)
	if c != nil {
		size += c.Memory()
	}
	if cipher != nil {
		size += cipherMemory
	}
	return size
}
