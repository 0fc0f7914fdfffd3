package databus

import (
	"context"
	"fmt"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus/internal/jsondoc"
	"github.com/claimbus/claimbus/internal/jsonopt"
)

// Message is a fetched message, ready to decode once. It shares no memory with
// its envelope that a decoded value could change.
type Message struct {
	fetcher *fetcher
	// fetched is the context of Fetch, for the methods that take none.
	fetched    context.Context
	serializer codec.Serializer
	doc        document
	borrowed   bool // doc.Body is the envelope's own
	scope      *scope
}

func (m *Message) receiver() jsondoc.Receiver[Blob] {
	return jsondoc.Receiver[Blob]{Fetcher: m.fetcher, Memory: &m.fetcher.memory}
}

// Decode decodes the message into the pointer v. As with encoding/json, a field
// that the message lacks keeps its value.
//
// JSON that would leave v empty is an error: null for a struct or a pointer, and
// an object none of whose members the struct has. That matches [ErrWrongType],
// and leaves v and the message as they were.
func (m *Message) Decode(ctx context.Context, v any) (err error) {
	defer catchPanic("decoding", &err)
	if m.serializer == codec.JSON {
		return documents.Decode(ctx, m.receiver(), m.doc, v)
	}
	if m.serializer == codec.Raw && !takesRaw(v) {
		// Many clients give all that they send this label.
		if err := documents.Decode(ctx, m.receiver(), m.doc, v); err != nil {
			return fmt.Errorf("reading a raw message as JSON, since a %T is no []byte or string: %w", v, err)
		}
		return nil
	}
	body, err := m.Bytes(ctx)
	if err != nil {
		return err
	}
	if _, keepsBody := v.(*[]byte); !keepsBody || m.serializer != codec.Raw {
		if err := m.fetcher.memory.Take(ctx, int64(len(body))); err != nil {
			return err
		}
	}
	return m.serializer.Unmarshal(body, v)
}

func takesRaw(v any) bool {
	switch v.(type) {
	case *[]byte, *string:
		return true
	}
	return false
}

// Bytes returns the body as its serializer alone would have written it, with
// every Blob in it, so it must fit [Config.MaxMemory].
func (m *Message) Bytes(ctx context.Context) ([]byte, error) {
	if len(m.doc.Values) == 0 && m.borrowed {
		return m.fetcher.memory.Clone(ctx, m.doc.Body)
	}
	doc, err := m.doc.Join(ctx, m.receiver(), func(*value) bool { return true })
	if err != nil {
		return nil, err
	}
	return doc.Body, nil
}

// Outline is [Message.Bytes] with "" in the place of each of [Message.Streams],
// which it does not fetch.
func (m *Message) Outline() ([]byte, error) {
	ctx := m.fetched
	doc, err := m.doc.Join(ctx, m.receiver(), (*value).InMemory)
	if err != nil || len(doc.Values) < len(m.doc.Values) { // it is a copy
		return doc.Body, err
	}
	return m.fetcher.memory.Clone(ctx, doc.Body)
}

// Streams returns the Blobs that are in the store, by their JSON Pointers.
func (m *Message) Streams() map[string]Blob {
	streams := map[string]Blob{}
	for _, v := range m.doc.Values {
		if v.Streamed() {
			streams[v.Path] = v.Blob
		}
	}
	return streams
}

// Elements splits a message that is a JSON array, so that each element can
// decode into a type of its own. Closing m closes them too.
func (m *Message) Elements() ([]*Message, error) {
	const perElement = 512 // with what a bus keeps for each
	doc := m.doc
	if len(doc.Values) == 0 {
		doc.Body = jsonopt.TrimBOM(doc.Body)
	}
	docs, err := doc.Elements(func() error { return m.fetcher.memory.Take(m.fetched, perElement) })
	elements := make([]*Message, len(docs))
	for i, doc := range docs {
		elements[i] = &Message{fetcher: m.fetcher, fetched: m.fetched, serializer: codec.JSON, doc: doc, borrowed: m.borrowed, scope: m.scope}
	}
	return elements, err
}
