package janitor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/layout"
)

// Selection names the messages to erase.
type Selection struct {
	// IDs are those of messages, of batch items, or of early uploads.
	IDs []string
	// KeepForwarded spares the messages that were sent on with a copy of their blobs, and their replies.
	KeepForwarded bool
}

// Plan is what [Erase] will delete.
type Plan struct {
	// Messages are those that were named, in order, and then those that they were
	// forwarded as.
	Messages []Message `json:"messages"`

	keepForwarded bool
}

// Message is what the store has of one message. It has no Objects if the message
// rode in the broker and never failed, has expired, or was misnamed.
type Message struct {
	// ID is the ID as it was named. For a forwarded message, it is the named one
	// that led to it.
	ID string `json:"id"`
	// UUID is what the message's keys start with.
	UUID uuid.UUID `json:"uuid"`
	// Forwarded says that this is a later message, with a copy of a blob of ID, or its reply.
	Forwarded bool `json:"forwarded,omitzero"`
	// WholeBatch says that ID is an item of a batch, whose other items go with it.
	WholeBatch bool     `json:"wholeBatch,omitzero"`
	Objects    []Object `json:"objects"`
}

// Object is something in the store.
type Object struct {
	Kind  Kind   `json:"kind"`
	Key   string `json:"key"`
	Bytes int64  `json:"bytes"`

	message  uuid.UUID
	modified time.Time
}

// Kind is what an [Object] is.
type Kind string

// The kinds of object.
const (
	Blob           Kind = "blob"
	DeadLetter     Kind = "dead letter"
	ArchivedLetter Kind = "archived letter"
	Counter        Kind = "counter"
	// UploadReceipt is what an early upload's token leads to.
	UploadReceipt Kind = "upload receipt"
	// ForwardNote leads from a message to one that has a copy of its blob, or answers it.
	ForwardNote Kind = "forward note"
)

func newObject(kind Kind, entry blobstore.Entry) Object {
	if _, isNote := layout.ParseForwardKey(entry.Key); isNote && kind == Blob {
		kind = ForwardNote
	} else if layout.IsReceiptKey(entry.Key) && kind == Blob {
		kind = UploadReceipt
	}
	message, _ := messageOf(entry)
	return Object{Kind: kind, Key: entry.Key, Bytes: entry.Size, message: message, modified: entry.Modified}
}

// Total adds up the plan's objects.
func (p Plan) Total() (total Amount) {
	for _, m := range p.Messages {
		for _, o := range m.Objects {
			total.add(Amount{1, o.Bytes})
		}
	}
	return total
}

// batchItem matches an item of a batch whose ID the bus made. With an ID of the
// user's own, "order/1" may as well be a message that has nothing to do with "order".
var batchItem = regexp.MustCompile(`^([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:~[0-9a-f]{32})?)/[1-9][0-9]*$`)

// PlanErase finds all that the store has of some messages, and changes nothing.
// It reads only key names, so it needs no encryption key and no broker.
func PlanErase(ctx context.Context, store *blobstore.Store, selection Selection) (Plan, error) {
	switch {
	case store == nil:
		return Plan{}, errors.New("erasing needs a store")
	case len(selection.IDs) == 0 || slices.Contains(selection.IDs, ""):
		return Plan{}, errors.New("erasing needs the IDs of messages, and none may be empty")
	}
	p := planner{Plan: Plan{keepForwarded: selection.KeepForwarded}, index: map[uuid.UUID]int{}}
	for _, id := range selection.IDs {
		p.add(Message{ID: id, UUID: layout.MessageUUID(id)})
	}
	// Each round may lead to batches and forwarded messages, which the next looks for.
	for searched := 0; searched < len(p.Messages); {
		first := searched
		searched = len(p.Messages)
		found, err := search(ctx, store, uuidsOf(p.Messages[first:]))
		if err != nil {
			return Plan{}, fmt.Errorf("looking for what to erase: %w", err)
		}
		slices.SortFunc(found, func(a, b Object) int { return cmp.Compare(a.Key, b.Key) })
		for _, o := range found {
			p.take(o)
		}
		for _, m := range p.Messages[first:searched] {
			if batch := batchOf(m); batch != "" {
				p.add(Message{ID: m.ID, UUID: layout.MessageUUID(batch), WholeBatch: true})
			}
		}
	}
	p.Messages = slices.DeleteFunc(p.Messages, func(m Message) bool { return batchOf(m) != "" })
	return p.Plan, nil
}

func uuidsOf(messages []Message) map[uuid.UUID]bool {
	set := map[uuid.UUID]bool{}
	for _, m := range messages {
		set[m.UUID] = true
	}
	return set
}

type planner struct {
	Plan
	index map[uuid.UUID]int // into Messages
}

func (p *planner) add(m Message) {
	if _, known := p.index[m.UUID]; !known {
		m.Objects = []Object{}
		p.index[m.UUID] = len(p.Messages)
		p.Messages = append(p.Messages, m)
	}
}

func (p *planner) take(o Object) {
	if p.spares(o) {
		return
	}
	m := &p.Messages[p.index[o.message]]
	m.Objects = append(m.Objects, o)
	if to, isNote := layout.ParseForwardKey(o.Key); isNote {
		p.add(Message{ID: m.ID, UUID: to, Forwarded: true})
	}
}

// spares keeps the way to the copies that stay, for a later erasure.
func (p Plan) spares(o Object) bool { return p.keepForwarded && o.Kind == ForwardNote }

// batchOf returns the batch that a named ID is an item of, or "". A message that
// has that very ID comes first.
func batchOf(m Message) string {
	match := batchItem.FindStringSubmatch(m.ID)
	if match == nil || len(m.Objects) > 0 || m.WholeBatch || m.Forwarded {
		return ""
	}
	return match[1]
}
