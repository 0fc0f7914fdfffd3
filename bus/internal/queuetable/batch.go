package queuetable

import (
	"slices"
	"sync"

	"github.com/claimbus/claimbus/bus/transport"
)

// Batch is the messages to store.
type Batch struct {
	frames        []byte  // end to end
	starts, sizes []int64 // of each frame
	delays        []int64 // in milliseconds
}

const largestPooled = 4 << 20

var batches = sync.Pool{New: func() any { return new(Batch) }}

// NewBatch has room for msgs.
func NewBatch(msgs []transport.Outgoing, limit int) *Batch {
	b, room := batches.Get().(*Batch), 0
	for i := range msgs {
		room += min(transport.FrameSize(&msgs[i].Envelope), limit)
	}
	b.frames = slices.Grow(b.frames, room)
	return b
}

// Add refuses a message whose frame is over limit.
func (b *Batch) Add(m *transport.Outgoing, limit int) error {
	size := transport.FrameSize(&m.Envelope)
	if size > limit {
		return &transport.TooLargeError{Limit: limit}
	}
	b.starts = append(b.starts, int64(len(b.frames)))
	b.sizes = append(b.sizes, int64(size))
	b.delays = append(b.delays, milliseconds(m.Delay))
	b.frames = transport.AppendFrame(b.frames, &m.Envelope)
	return nil
}

// Len counts the messages that were added.
func (b *Batch) Len() int { return len(b.starts) }

func (b *Batch) frame(i int) []byte { return b.frames[b.starts[i]:][:b.sizes[i]] }

// Free is for after the statement has returned: database drivers copy its arguments.
func (b *Batch) Free() {
	if cap(b.frames) <= largestPooled {
		*b = Batch{frames: b.frames[:0], starts: b.starts[:0], sizes: b.sizes[:0], delays: b.delays[:0]}
		batches.Put(b)
	}
}
