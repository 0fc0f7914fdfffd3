// Package deadletter lists, explains, corrects, replays, archives and discards
// the messages that endpoints gave up on. They are in the blob store, so only a
// replay needs the broker.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/pack"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// Box is the dead letters of one store. It is safe for concurrent use.
type Box struct {
	ledger  *ledger.Ledger
	databus *databus.DataBus
}

// New returns the letters in config.Store. Encrypted ones need config.Cipher.
func New(config databus.Config) (*Box, error) {
	config.AcceptPlaintext = true // a message may have died for being plaintext
	restorer, err := databus.New(config)
	if err != nil {
		return nil, err
	}
	return &Box{ledger: ledger.New(config.Store, config.Cipher), databus: restorer}, nil
}

// Of returns the letters in a bus's store, read with its keys.
func Of(b *bus.Bus) *Box {
	box, _ := New(b.DataBus().Config()) // the bus has checked the config
	return box
}

// Letter describes a message that an endpoint gave up on. Its texts come from
// messages and handlers: escape them before they reach a terminal.
type Letter struct {
	ledger.Letter
	// Key is where it is in the store. Unlike its ID, no other letter has it.
	Key     string `json:"key"`
	Replays int    `json:"replays"`
	// ArchivedUntil is zero unless it is archived.
	ArchivedUntil time.Time `json:"archivedUntil,omitzero"`

	key ledger.LetterKey
}

func describe(key ledger.LetterKey, record ledger.Letter) Letter {
	letter := Letter{Letter: record, Key: key.String(), Replays: key.Generation, key: key}
	if key.Archived() {
		letter.ArchivedUntil = key.ArchivedUntil.End()
	}
	return letter
}

// lapsed reports whether the janitor may be deleting an archived letter's blobs.
func lapsed(key ledger.LetterKey) bool {
	return key.Archived() && time.Now().After(key.ArchivedUntil.End())
}

// UnreadableError is a letter that is corrupt, is encrypted with another key,
// was written by a newer version, or could not be fetched.
type UnreadableError struct {
	Key string
	Err error
}

func (e *UnreadableError) Error() string { return e.Err.Error() }

func (e *UnreadableError) Unwrap() error { return e.Err }

// Message is a letter with the message that failed.
type Message struct {
	Letter
	// Envelope is the message as the broker delivered it.
	Envelope *databus.Envelope `json:"-"`

	databus *databus.DataBus
}

// UserHeaders returns the message's headers, without the bus's own.
func (m *Message) UserHeaders() map[string]string { return wire.UserHeaders(m.Envelope.Headers) }

// Show reads the letter with a [Letter.Key]. If there is none, the error
// matches blobstore.ErrNotFound.
func (b *Box) Show(ctx context.Context, key string) (*Message, error) {
	parsed, err := parseKey(key)
	if err != nil {
		return nil, err
	}
	if lapsed(parsed) {
		return nil, fmt.Errorf("the retention of %q has ended: %w", key, blobstore.ErrNotFound)
	}
	record, envelope, err := b.ledger.OpenLetter(ctx, parsed)
	if err != nil {
		return nil, err
	}
	return &Message{Letter: describe(parsed, record), Envelope: envelope, databus: b.databus}, nil
}

func parseKey(key string) (ledger.LetterKey, error) {
	parsed, ok := ledger.ParseLetterKey(key)
	if !ok {
		return parsed, fmt.Errorf("%.700q is not the key of a letter", key)
	}
	return parsed, nil
}

// Payload is a message's body as it was sent.
type Payload struct {
	// Body is what the serializer wrote, with "" in the place of each stream.
	Body []byte
	// Streams are the large Blobs, by JSON Pointer. Each is fetched and verified
	// when it is read, so it may be of any size.
	Streams map[string]databus.Blob
}

// Payload decrypts and decompresses the message, and fetches what was moved to
// the store.
func (m *Message) Payload(ctx context.Context) (Payload, error) {
	fetched, err := m.fetch(ctx)
	if err != nil {
		return Payload{}, err
	}
	body, err := fetched.Outline()
	return Payload{Body: body, Streams: fetched.Streams()}, err
}

func (m *Message) fetch(ctx context.Context) (*databus.Message, error) {
	if pack.Is(m.Envelope) {
		return nil, fmt.Errorf("%w: the letter is a pack of messages, and has no body of its own; replay it for an endpoint to open", errors.ErrUnsupported)
	}
	return m.databus.Fetch(ctx, m.Envelope)
}
