package ledger

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

// State says what may be done with a dead letter.
type State string

// The states that a consumer gives a letter.
const (
	Dead State = "dead"
	// Review is for a message that looped or killed its process. No rule or
	// bulk replay touches it.
	Review State = "review"
)

// Letter describes a message that an endpoint gave up on.
type Letter struct {
	ID       string    `json:"id"`
	Type     string    `json:"type,omitempty"`
	Queue    string    `json:"queue"` // where a replay goes
	Topic    string    `json:"topic,omitempty"`
	State    State     `json:"state"`
	Time     time.Time `json:"time"`
	Reason   string    `json:"reason"` // a fixed word for the kind of failure
	Error    string    `json:"error"`
	Attempts int       `json:"attempts"`
	Failures []Failure `json:"failures,omitempty"`
	Stack    string    `json:"stack,omitempty"`
	Host     string    `json:"host,omitempty"`
	TraceID  string    `json:"traceId,omitempty"`
	Broker   Broker    `json:"broker,omitzero"` // that has the queue
}

// envelopeRecord keeps any bytes exactly, as base64.
type envelopeRecord struct {
	ID          []byte      `json:"id"`
	Type        []byte      `json:"type"`
	ContentType []byte      `json:"contentType"`
	Headers     headerPairs `json:"headers"`
	Body        []byte      `json:"body"`
}

// PutLetter stores a dead letter.
func (l *Ledger) PutLetter(ctx context.Context, key LetterKey, letter Letter, e *databus.Envelope) error {
	record := envelopeRecord{ID: []byte(e.ID), Type: []byte(e.Type), ContentType: []byte(e.ContentType), Body: e.Body}
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		record.Headers = append(record.Headers, [2][]byte{[]byte(name), []byte(e.Headers[name])})
	}
	return l.write(ctx, key.String(), letter, record)
}

// Letter reads a letter's description, without its message.
func (l *Ledger) Letter(ctx context.Context, key LetterKey) (letter Letter, err error) {
	err = l.read(ctx, key.String(), &letter)
	return letter, err
}

// LetterWithHeaders is [Ledger.Letter] with the message's headers. It does not
// download the body.
func (l *Ledger) LetterWithHeaders(ctx context.Context, key LetterKey) (Letter, map[string]string, error) {
	var letter Letter
	var headers headerPairs
	if err := l.read(ctx, key.String(), &letter, &headers); err != nil {
		return Letter{}, nil, err
	}
	return letter, headers.asMap(), nil
}

// headerPairs are names and values.
type headerPairs [][2][]byte

// decodeStart reads an envelopeRecord up to its headers.
func (h *headerPairs) decodeStart(dec *jsontext.Decoder) error {
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	for {
		name, err := dec.ReadToken()
		if err != nil || name.Kind() == '}' {
			return err
		}
		if name.String() == "headers" {
			return json.UnmarshalDecode(dec, h)
		}
		if err := dec.SkipValue(); err != nil {
			return err
		}
	}
}

func (h *headerPairs) asMap() map[string]string {
	headers := make(map[string]string, len(*h))
	for _, pair := range *h {
		headers[string(pair[0])] = string(pair[1])
	}
	return headers
}

// OpenLetter reads a letter with its message.
func (l *Ledger) OpenLetter(ctx context.Context, key LetterKey) (Letter, *databus.Envelope, error) {
	var letter Letter
	var record envelopeRecord
	if err := l.readLong(ctx, key.String(), &letter, &record); err != nil {
		return Letter{}, nil, err
	}
	e := &databus.Envelope{
		ID: string(record.ID), Type: string(record.Type), ContentType: string(record.ContentType),
		Headers: record.Headers.asMap(), Body: record.Body,
	}
	return letter, e, nil
}

// DeleteLetter removes a letter, dead or archived, and so unpins its blobs.
func (l *Ledger) DeleteLetter(ctx context.Context, key LetterKey) error {
	return l.store.Delete(ctx, key.String())
}

// ArchiveLetter moves a dead letter to the archive, where it stays at least
// until a time. The record moves as it is, so this needs no cipher.
func (l *Ledger) ArchiveLetter(ctx context.Context, key LetterKey, until time.Time) (LetterKey, error) {
	archived := key
	archived.ArchivedUntil = layout.HourOf(until)
	if _, ok := ParseLetterKey(archived.String()); !ok || key.Archived() || !archived.Archived() {
		return key, fmt.Errorf("%q cannot be archived until %v", key, until)
	}
	// The copy comes first, and Pins reads the archive last, so one is always seen.
	if err := l.store.Copy(ctx, archived.String(), key.String()); err != nil {
		return key, err
	}
	return archived, l.DeleteLetter(ctx, key)
}
