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
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/dotnet"
	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/bus/transport"
)

const (
	idHeader    = "NServiceBus.MessageId"
	typesHeader = "NServiceBus.EnclosedMessageTypes"
	claimPrefix = "NServiceBus.DataBus."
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
	// TimeZone is that of a DateTime that was written with none. Nil is UTC.
	TimeZone *time.Location
}

var (
	_ transport.Resolver   = Resolver{}
	_ transport.Identifier = Resolver{}
	_ transport.Unwrapper  = Resolver{}
)

// Identify implements [transport.Identifier].
func (r Resolver) Identify(e *transport.Envelope) bool {
	if id := e.Headers[idHeader]; id != "" {
		e.ID = foreign.ShortID(id)
	}
	if names := r.typeNames(e.Headers[typesHeader]); len(names) > 0 {
		e.Type = names[0]
	}
	return recognized(e)
}

// Unwrap implements [transport.Unwrapper].
func (r Resolver) Unwrap(e *transport.Envelope) (*transport.Unwrapped, error) {
	if !recognized(e) {
		return nil, nil
	}
	wrapped := *e
	return &transport.Unwrapped{
		ID:            foreign.ShortID(e.Headers[idHeader]),
		Types:         r.typeNames(e.Headers[typesHeader]),
		Sent:          parseTimeSent(e.Headers["NServiceBus.TimeSent"]),
		CorrelationID: e.Headers["NServiceBus.CorrelationId"],
		ReplyTo:       e.Headers["NServiceBus.ReplyToAddress"],
		Body: func(ctx context.Context, t reflect.Type, maxSize int64) ([]byte, string, error) {
			body, err := r.resolveFor(ctx, &wrapped, t, maxSize)
			return body, wrapped.ContentType, err
		},
	}, nil
}

// resolveFor is Resolve, with .NET's values in the forms that t decodes.
func (r Resolver) resolveFor(ctx context.Context, e *transport.Envelope, t reflect.Type, maxSize int64) ([]byte, error) {
	body, err := r.Resolve(ctx, e, maxSize)
	if err != nil || t == nil || !foreign.IsJSON(body) {
		return body, err
	}
	converter := dotnet.Converter{Zone: r.TimeZone, MaxSize: maxSize}
	body, err = converter.Convert(body, t)
	if err != nil {
		return nil, fmt.Errorf("nservicebus: %w", err)
	}
	return body, nil
}

// parseTimeSent reads "2020-03-04 05:06:07:123456 Z". Anything else is zero.
func parseTimeSent(text string) time.Time {
	if colon := strings.LastIndexByte(text, ':'); colon >= 0 {
		text = text[:colon] + "." + text[colon+1:]
	}
	sent, _ := time.Parse("2006-01-02 15:04:05 Z", text)
	return sent
}

func recognized(e *transport.Envelope) bool {
	for name := range e.Headers {
		if name == idHeader || name == typesHeader || strings.HasPrefix(name, claimPrefix) {
			return true
		}
	}
	return false
}

// typeNames reads a list such as "Shop.Order, Shop, Version=1.0;Shop.IOrder, Shop",
// which names a class, and then its base classes and interfaces.
func (r Resolver) typeNames(types string) []string {
	var names []string
	for name := range strings.SplitSeq(types, ";") {
		if end := strings.IndexAny(name, ",`["); end >= 0 {
			name = name[:end]
		}
		if !r.FullTypeNames {
			name = name[strings.LastIndexAny(name, ".+")+1:]
		}
		name = strings.TrimSpace(name)
		if name != "" {
			names = append(names, name[:min(len(name), foreign.MaxName)])
		}
	}
	return names
}

// Resolve implements [transport.Resolver].
func (r Resolver) Resolve(ctx context.Context, e *transport.Envelope, maxSize int64) ([]byte, error) {
	if !recognized(e) {
		return e.Body, nil
	}
	body := foreign.TrimBOM(e.Body)
	properties, err := claimedProperties(body, e.Headers)
	if err != nil {
		return nil, fmt.Errorf("nservicebus: %w", err)
	}
	if properties == nil {
		return body, nil
	}

	out, blobs := bytes.NewBufferString("{"), &foreign.Blobs{Limit: maxSize}
	for i, p := range properties {
		if i > 0 {
			out.WriteByte(',')
		}
		name, _ := jsontext.AppendQuote(out.AvailableBuffer(), p.name) // bad UTF-8 is replaced
		out.Write(append(name, ':'))
		if p.claimed {
			err = r.appendBlob(ctx, blobs, out, p.location)
		} else {
			out.Write(p.value)
		}
		if err == nil && int64(out.Len()) >= maxSize {
			err = foreign.ErrTooLarge
		}
		if err != nil {
			return nil, fmt.Errorf("nservicebus: property %.200q: %w", p.name, err)
		}
	}
	out.WriteByte('}')
	return out.Bytes(), nil
}
