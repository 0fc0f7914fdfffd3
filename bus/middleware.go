package bus

import (
	"context"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/internal/replies"
	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// SendFunc sends a message, and returns once it is accepted.
type SendFunc func(ctx context.Context, m *Outgoing) error

// SendMiddleware wraps every send. It may change the message before it calls
// next. It does not see retries or replays.
type SendMiddleware func(next SendFunc) SendFunc

// Outgoing is a message being sent.
type Outgoing struct {
	// ID is empty until next returns if it is to be derived from the content,
	// as for a message that a handler sends. Unless it was chosen, next replaces it
	// in a message that has a Blob from [Bus.Upload].
	ID      string
	To      transport.Address
	Type    string
	Body    any // a []any for a batch
	Headers map[string]string
	Delay   time.Duration
	TTL     time.Duration
	// Report says, once next has returned, what was compressed or moved.
	Report databus.Report
	// Staged says, once next has returned, that the send was to an outbox. It
	// reaches the broker later, and only if its transaction commits.
	Staged bool

	batch         bool
	group         string
	place         *send.Place // in its group
	inGroup       *groupSend  // itself, if a handler sent it asynchronously with a group
	ahead         *groupSend  // what its handler sent to its group before, and has not waited for
	correlationID string
	variant       string // the caller's headers and group, for a derived ID
	madeUpID      string // the ID, if nobody chose it
	requestID     string // that it answers
	retention     time.Duration
	ownHeaders    map[string]string // of a request or a reply
	answered      *replies.Call     // set for a request
	plain         bool              // a reply to other software
	serializer    codec.Serializer
	stage         Stage
	report        *databus.Report
	invalid       error    // from an option
	pending       *Pending // set for SendAsync without middleware
	accepted      func()   // set for SendAsync with it; called once the caller may go on
}

// HandleFunc handles a delivery.
type HandleFunc func(ctx context.Context, m *Incoming) error

// HandleMiddleware wraps every handler. It runs once for a whole batch, after
// the message has been fetched and decoded.
type HandleMiddleware func(next HandleFunc) HandleFunc

// Incoming is a message being handled.
type Incoming struct {
	ID      string
	Type    string
	Queue   string
	Topic   string // empty for a command
	Attempt int    // from 1
	Headers map[string]string
	Sent    time.Time // zero for a foreign message
	Size    int64     // in memory, without streamed Blobs
	// These are as in [Message].
	Group, CorrelationID, ReplyTo string
	Anonymous                     bool

	items    []item
	handling *handling
}

// BatchTypes returns the type of each item of a batch, and nil for any other message.
func (m *Incoming) BatchTypes() (types []string) {
	if m.Type != wire.BatchType {
		return nil
	}
	for _, it := range m.items {
		types = append(types, it.kind)
	}
	return types
}

func chain[M ~func(F) F, F any](middleware []M, innermost F) F {
	for _, wrap := range slices.Backward(middleware) {
		innermost = wrap(innermost)
	}
	return innermost
}
