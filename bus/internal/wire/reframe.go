package wire

import (
	"errors"
	"maps"

	"github.com/claimbus/claimbus/bus/transport"
)

// unreadHeader marks a body that is a frame which its first receiver could not
// undo. Without it, a retry or a replay would pass those bytes off as the message.
const unreadHeader = Prefix + "unread-frame"

// Reframe marks a malformed delivery, and tries again on one that was marked.
func Reframe(d *transport.Delivery) {
	if d.Malformed != nil {
		d.Headers = maps.Collect(maps.All(d.Headers))
		d.Headers[unreadHeader] = "damaged"
		if errors.Is(d.Malformed, transport.ErrNewerFormat) {
			d.Headers[unreadHeader] = "newer"
		}
		return
	}
	why, unread := d.Headers[unreadHeader]
	if !unread {
		return
	}
	e, framed, err := transport.Unframe(d.Body)
	if !framed {
		e, framed, err = transport.UnframeText(string(d.Body))
	}
	switch {
	case framed && err == nil:
		d.Envelope = e
	case why == "newer":
		d.Malformed = transport.ErrNewerFormat
	default:
		d.Malformed = errors.Join(errors.New("its frame is damaged"), err)
	}
}
