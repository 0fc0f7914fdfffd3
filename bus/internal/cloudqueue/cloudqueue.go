// Package cloudqueue holds the small parts that the drivers of cloud queues share.
package cloudqueue

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// Each makes one call for each item, up to limit at once, and sets errs[i] to
// its result. It is a batch for a service that has none.
func Each[T any](items []T, errs []error, limit int, call func(T) error) {
	var calls sync.WaitGroup
	var taken atomic.Int64
	for range min(limit, len(items)) {
		calls.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(items)); i = taken.Add(1) - 1 {
				errs[i] = call(items[i])
			}
		})
	}
	calls.Wait()
}

// Seconds rounds d up to the whole seconds that the services count in.
func Seconds(d time.Duration) int32 { return int32((d + time.Second - 1) / time.Second) }

// Value is what p points to, or zero: the SDKs make every field a pointer.
func Value[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// DeduplicationID is 64 hex digits that repeat only when one copy of a message
// is sent again.
func DeduplicationID(m *transport.Outgoing) string {
	if m.Copy == "" {
		return Digest(rand.Text())
	}
	return Digest(m.ID + "\x00" + m.Copy)
}

// Digest is 64 hex digits that stand for a name which a service would refuse.
func Digest(name string) string {
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:])
}
