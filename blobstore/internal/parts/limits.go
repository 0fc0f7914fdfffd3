package parts

import (
	"fmt"
	"math/bits"

	"github.com/claimbus/claimbus/internal/fault"
)

// Limits are a service's rules for parts.
type Limits struct {
	MinPart  int64 // of every part but the last
	MaxPart  int64
	MaxParts int
	Whole    int64 // a blob known to be no larger goes in one request
	Parallel int   // requests at once, for one blob
	// EqualParts says that all parts but the last must have one size, so those
	// of a stream cannot grow.
	EqualParts bool
}

// comfortablePart is large enough to hide a round trip, and small enough to
// show progress and to repeat cheaply.
const comfortablePart = 16 << 20

func (l Limits) check(size int64) error {
	if most := l.MaxPart * int64(l.MaxParts); size > most {
		return fmt.Errorf("%w: the blob has %d bytes, and the store takes %d", fault.ErrTooLarge, size, most)
	}
	return nil
}

// smallestPart is the least part size that fits a blob into MaxParts.
func (l Limits) smallestPart(size int64) int64 {
	return max(l.MinPart, ceilDiv(size, int64(l.MaxParts)))
}

// unbufferedPart is the part size where parts cost no memory.
func (l Limits) unbufferedPart(size int64) int64 {
	return max(l.smallestPart(size), min(ceilDiv(size, int64(l.Parallel)), comfortablePart, l.MaxPart))
}

// streamPart is the size of one part of a stream. Where the length is unknown,
// a fifth of the parts are the smallest, and the rest double at even steps up
// to the largest.
func (l Limits) streamPart(size int64, index int) int64 {
	if size >= 0 {
		if size <= min(l.Whole, uploadsOnly) {
			return size
		}
		return l.smallestPart(size)
	}
	small := l.MaxParts / 5
	if index < small || l.EqualParts {
		return l.MinPart
	}
	doublings := int64(bits.Len64(uint64(ceilDiv(l.MaxPart, l.MinPart) - 1)))
	return min(l.MaxPart, l.MinPart<<(1+int64(index-small)*doublings/int64(l.MaxParts-small)))
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
