package sqlqueue

import (
	"slices"
	"sync"

	"github.com/claimbus/claimbus/bus/transport"
)

// batch is the messages to store.
type batch struct {
	frames        []byte  // end to end
	starts, sizes []int64 // of each frame
	delays        []int64 // in milliseconds
}

const largestPooled = 4 << 20

var batches = sync.Pool{New: func() any { return new(batch) }}

// newBatch has room for msgs.
func newBatch(msgs []transport.Outgoing, limit int) *batch {
	b, room := batches.Get().(*batch), 0
	for i := range msgs {
		room += min(transport.FrameSize(&msgs[i].Envelope), limit)
	}
	b.frames = slices.Grow(b.frames, room)
	return b
}

func (b *batch) add(m *transport.Outgoing, limit int) error {
	size := transport.FrameSize(&m.Envelope)
	if size > limit {
		return &transport.TooLargeError{Limit: limit}
	}
	b.starts, b.sizes = append(b.starts, int64(len(b.frames))), append(b.sizes, int64(size))
	b.delays = append(b.delays, milliseconds(m.Delay))
	b.frames = transport.AppendFrame(b.frames, &m.Envelope)
	return nil
}

func (b *batch) len() int { return len(b.starts) }

func (b *batch) frame(i int) []byte { return b.frames[b.starts[i]:][:b.sizes[i]] }

// free is for after the statement has returned: database drivers copy its arguments.
func (b *batch) free() {
	if cap(b.frames) <= largestPooled {
		*b = batch{frames: b.frames[:0], starts: b.starts[:0], sizes: b.sizes[:0], delays: b.delays[:0]}
		batches.Put(b)
	}
}
