package sqlqueue

import (
	"sync"

	"github.com/claimbus/claimbus/bus/transport"
)

// batch is the frames to store, and their delays in milliseconds.
type batch struct {
	frames [][]byte
	delays []int64
	memory []byte // of the frames
}

const largestPooled = 4 << 20

var batches = sync.Pool{New: func() any { return new(batch) }}

func newBatch() *batch { return batches.Get().(*batch) }

func (b *batch) add(m *transport.Outgoing, limit int) error {
	size := transport.FrameSize(&m.Envelope)
	if size > limit {
		return &transport.TooLargeError{Limit: limit}
	}
	if size > cap(b.memory)-len(b.memory) {
		b.memory = make([]byte, 0, max(size, min(2*cap(b.memory), largestPooled))) // earlier frames stay where they are
	}
	start := len(b.memory)
	b.memory = transport.AppendFrame(b.memory, &m.Envelope)
	b.frames = append(b.frames, b.memory[start:])
	b.delays = append(b.delays, milliseconds(m.Delay))
	return nil
}

// free is for after the statement has returned: database drivers copy its arguments.
func (b *batch) free() {
	if cap(b.memory) <= largestPooled {
		clear(b.frames)
		b.frames, b.delays, b.memory = b.frames[:0], b.delays[:0], b.memory[:0]
		batches.Put(b)
	}
}
