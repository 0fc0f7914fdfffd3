package wire

import (
	"slices"
	"strings"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// The headers of requests and replies.
const (
	// RequestHeader has a token for one call of Request. The message's ID would
	// not do, because a retried handler repeats that.
	RequestHeader = Prefix + "request"
	// DepthHeader counts the handlers that wait, one for the next, for a request.
	DepthHeader = Prefix + "request-depth"
	// HeldHeader names the ordered groups that those handlers hold up.
	HeldHeader = Prefix + "request-held"
	// ReplyHeader marks a reply. It has its request's token, or [NoToken].
	ReplyHeader = Prefix + "reply-for"
	// NoReplyHeader is on a notice that stands in for a reply, and says why.
	NoReplyHeader = Prefix + "no-reply"
)

// NoToken is the [ReplyHeader] of a reply to other software.
const NoToken = "-"

// MaxDepth is the most handlers that may wait, one for the next.
const MaxDepth = 8

// Why a request that is no dead letter has no reply.
const (
	Unanswered = "unanswered" // its handler succeeded
	Repeated   = "repeated"   // likewise, but an earlier run may have replied
	Expired    = "expired"    // its next attempt would come after its TTL
)

// Replies is the destination of all reply queues, so that none leaves a folder
// or a mark of its own in the store. No queue's name is escaped to it.
const Replies databus.Destination = "queue.~replies"

// Depth reads [DepthHeader]. It is zero for all but a request from a handler.
func Depth(headers map[string]string) int {
	depth, nested := headers[DepthHeader]
	if !nested {
		return 0
	}
	return min(parseCount(depth), MaxDepth)
}

// IsRequest reports whether a claimbus process awaits a reply to the message.
func IsRequest(headers map[string]string) bool {
	return headers[RequestHeader] != "" && transport.IsReplyQueue(headers[transport.ReplyToHeader])
}

// Held reads [HeldHeader].
func Held(headers map[string]string) []string {
	held := strings.Fields(headers[HeldHeader])
	return held[:min(len(held), MaxDepth)]
}

// GroupName is how [HeldHeader] names a group of a queue.
func GroupName(queue databus.Destination, group string) string {
	return queuePart(queue) + databus.Digest([]byte(group))[:16]
}

// HoldsGroupOf reports whether any of the names from [Held] is a group of the queue.
func HoldsGroupOf(held []string, queue databus.Destination) bool {
	prefix := queuePart(queue)
	return slices.ContainsFunc(held, func(name string) bool { return strings.HasPrefix(name, prefix) })
}

func queuePart(queue databus.Destination) string { return databus.Digest([]byte(queue))[:16] + "." }
