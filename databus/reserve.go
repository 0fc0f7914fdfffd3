package databus

import "context"

// Reserve waits until one message may take total bytes of memory. It is called
// again, with a larger total, whenever the message turns out to need more. Calls
// for one message never overlap. Its error ends the work on the message.
type Reserve func(ctx context.Context, total int64) error

func (r Reserve) upTo(ctx context.Context, total int64) error {
	if r == nil {
		return nil
	}
	return r(ctx, total)
}
