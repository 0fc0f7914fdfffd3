// Package nservicebus lets an endpoint handle JSON messages from NServiceBus,
// with their claim-check (DataBus) properties filled in from a file share or an
// Azure container.
//
//	resolver := nservicebus.Resolver{Share: "/mnt/databus"}
//	b, err := bus.Open(ctx, bus.Config{Resolvers: []transport.Resolver{resolver}, ...})
//
// It is tested against a description of the format, not against NServiceBus.
package nservicebus

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

const (
	idHeader    = "NServiceBus.MessageId"
	typesHeader = "NServiceBus.EnclosedMessageTypes"
	claimPrefix = "NServiceBus.DataBus."

	maxName = 255 // of an envelope's ID and type
)

var (
	byteOrderMark = []byte("\xef\xbb\xbf")
	errTooLarge   = fmt.Errorf("%w: with it, the message is over MaxMemory", transport.ErrTooLarge)
)

// Resolver reads NServiceBus messages, and leaves all others as they are. It
// never writes or deletes.
type Resolver struct {
	// Share is the folder in which NServiceBus keeps its blobs on a file share.
	Share string
	// Container is its Azure container, with its base path as the prefix.
	Container *blobstore.Store
	// FullTypeNames routes by "Shop.Messages.Order" in place of "Order", for
	// types that share a name. Each Go type then states its name as bus.Named.
	FullTypeNames bool
}

var (
	_ transport.Resolver   = Resolver{}
	_ transport.Identifier = Resolver{}
)

// Identify implements [transport.Identifier].
func (r Resolver) Identify(e *transport.Envelope) bool {
	if id := e.Headers[idHeader]; len(id) > maxName {
		e.ID = databus.MessageUUID(id).String()
	} else if id != "" {
		e.ID = id
	}
	if name := r.typeName(e.Headers[typesHeader]); name != "" {
		e.Type = name[:min(len(name), maxName)]
	}
	return recognized(e)
}

func recognized(e *transport.Envelope) bool {
	for name := range e.Headers {
		if name == idHeader || name == typesHeader || strings.HasPrefix(name, claimPrefix) {
			return true
		}
	}
	return false
}

// typeName reads the first of a list such as "Shop.Order, Shop, Version=1.0;Shop.IOrder, Shop".
func (r Resolver) typeName(types string) string {
	if end := strings.IndexAny(types, ";,`["); end >= 0 {
		types = types[:end]
	}
	if !r.FullTypeNames {
		types = types[strings.LastIndexAny(types, ".+")+1:]
	}
	return strings.TrimSpace(types)
}

// Resolve implements [transport.Resolver].
func (r Resolver) Resolve(ctx context.Context, e *transport.Envelope, maxSize int64) ([]byte, error) {
	if !recognized(e) {
		return e.Body, nil
	}
	body := bytes.TrimPrefix(e.Body, byteOrderMark)
	properties, err := claimedProperties(body, e.Headers)
	if err != nil {
		return nil, fmt.Errorf("nservicebus: %w", err)
	}
	if properties == nil {
		return body, nil
	}

	out := bytes.NewBufferString("{")
	for i, p := range properties {
		if i > 0 {
			out.WriteByte(',')
		}
		name, _ := jsontext.AppendQuote(out.AvailableBuffer(), p.name) // bad UTF-8 is replaced
		out.Write(append(name, ':'))
		if p.claimed {
			err = r.appendBlob(ctx, out, p.location, maxSize)
		} else {
			out.Write(p.value)
		}
		if err == nil && int64(out.Len()) >= maxSize {
			err = errTooLarge
		}
		if err != nil {
			return nil, fmt.Errorf("nservicebus: property %.200q: %w", p.name, err)
		}
	}
	out.WriteByte('}')
	return out.Bytes(), nil
}
