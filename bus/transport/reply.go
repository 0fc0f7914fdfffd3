package transport

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"strings"
	"time"
)

// ReplyHost is a [Transport] that can make the queue in which one process gets
// its replies. That queue must outlast a lost connection, and not its process:
// it lapses once it has gone unrenewed for its life. Send and OpenReceiver work
// on it as on any queue.
type ReplyHost interface {
	// CreateReplyQueue creates a queue with a name from [NewReplyQueue]. It may
	// be repeated. The life is five minutes or more, except in tests.
	CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error
	// RenewReplyQueue starts the queue's life again. A queue that has gone is
	// [ErrNoRoute], and stays gone.
	RenewReplyQueue(ctx context.Context, queue string, life time.Duration) error
	// RemoveReplyQueue deletes the queue and its messages, if it exists.
	RemoveReplyQueue(ctx context.Context, queue string) error
}

// ReplySweeper is a [ReplyHost] whose broker removes no queue by itself.
type ReplySweeper interface {
	// SweepReplyQueues removes the reply queues that have lapsed, whoever made them.
	SweepReplyQueues(ctx context.Context) error
}

// ReplyQueuePrefix and 32 hex digits are the name of a reply queue.
const ReplyQueuePrefix = "claimbus-reply-"

const replyQueueDigits = 32

// NewReplyQueue returns a name that every broker takes, and no queue has had.
func NewReplyQueue() string {
	random := make([]byte, replyQueueDigits/2)
	rand.Read(random)
	return ReplyQueuePrefix + hex.EncodeToString(random)
}

// IsReplyQueue reports whether a name is one from [NewReplyQueue].
func IsReplyQueue(name string) bool {
	digits, ok := strings.CutPrefix(name, ReplyQueuePrefix)
	return ok && len(digits) == replyQueueDigits && strings.Trim(digits, "0123456789abcdef") == ""
}
