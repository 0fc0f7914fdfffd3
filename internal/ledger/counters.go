package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
)

const counterRoot = "counters"

// Identity is one message at one endpoint, the same for each of its copies.
type Identity struct {
	Endpoint   databus.Destination
	Message    uuid.UUID
	Digest     string // of the envelope's type and body, as two messages may share an ID
	Generation int    // how often it was replayed
}

// Identify returns the identity of an envelope at an endpoint.
func Identify(endpoint databus.Destination, e *databus.Envelope, generation int) Identity {
	digest := databus.Digest(fmt.Appendf(nil, "%q %q %s", e.Type, e.ContentType, databus.Digest(e.Body)))
	return Identity{Endpoint: endpoint, Message: databus.MessageUUID(e.ID), Digest: digest, Generation: generation}
}

// Counter is what a message has been through. It enforces the limits when a
// message's own headers are lost or duplicated. It pins no blob.
type Counter struct {
	Attempts int `json:"attempts,omitzero"` // that failed
	Crashes  int `json:"crashes,omitzero"`  // handlers in a row that never returned
	// LostLeases counts the long handlers in a row that lost their lease.
	LostLeases int `json:"lostLeases,omitzero"`
	// Duplicated says that several copies are about, so that the counter must
	// outlast the first of them to die.
	Duplicated bool `json:"duplicated,omitzero"`
	// Due is when its last retry was to arrive.
	Due time.Time `json:"due,omitzero"`
	// UnavailableSince and MissingSince are when it first had to wait for a
	// dependency, and for its own blob.
	UnavailableSince time.Time `json:"unavailableSince,omitzero"`
	MissingSince     time.Time `json:"missingSince,omitzero"`
	// Transitions are its recent arrivals that no retry explains.
	Transitions []time.Time `json:"transitions,omitempty"`
	Failures    []Failure   `json:"failures,omitempty"`
	// Done is for a pack of messages: the indexes of those that need nothing more.
	Done []int `json:"done,omitempty"`
}

// Failure is one failed attempt.
type Failure struct {
	Time    time.Time `json:"time"`
	Attempt int       `json:"attempt"`
	Error   string    `json:"error"`
}

func (id Identity) counterKey() string {
	return fmt.Sprintf("%s/%s/%s.%s.%d", counterRoot, id.Endpoint, id.Message, id.Digest, id.Generation)
}

// Counter reads a message's counter, and reports whether it had one. One that
// is corrupt counts as none, since the message must not wait for it.
func (l *Ledger) Counter(ctx context.Context, id Identity) (c Counter, found bool, err error) {
	err = l.read(ctx, id.counterKey(), &c)
	if errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, databus.ErrCorrupt) {
		return Counter{}, false, nil
	}
	return c, err == nil, err
}

// SetCounter writes a message's counter.
func (l *Ledger) SetCounter(ctx context.Context, id Identity, c Counter) error {
	return l.write(ctx, id.counterKey(), c)
}

// DeleteCounter removes a message's counter, if it has one.
func (l *Ledger) DeleteCounter(ctx context.Context, id Identity) error {
	return l.store.Delete(ctx, id.counterKey())
}
