// Package masstransit lets an endpoint handle JSON messages from MassTransit,
// out of their envelope, with their MessageData properties filled in from a
// file share, an S3 bucket or an Azure container.
//
//	resolver := masstransit.Resolver{Share: "/mnt/message-data"}
//	b, err := bus.Open(ctx, bus.Config{Resolvers: []transport.Resolver{resolver}, ...})
//
// It is tested against a description of the format, not against MassTransit.
package masstransit

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/dotnet"
	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
)

const (
	envelopeType = "application/vnd.masstransit+json"
	typesHeader  = "MT-MessageType"
	urnPrefix    = "urn:message:"
)

// headerNames gives an envelope's members the names that MassTransit gives them
// as headers when it sends no envelope.
var headerNames = map[string]string{
	"requestId":       "RequestId",
	"conversationId":  "ConversationId",
	"initiatorId":     "MT-InitiatorId",
	"sourceAddress":   "MT-Source-Address",
	"responseAddress": "MT-Response-Address",
	"faultAddress":    "MT-Fault-Address",
}

// Resolver reads MassTransit messages, and leaves all others as they are. It
// reads MessageData only from the places named here, whatever host an address
// has, and never writes or deletes.
type Resolver struct {
	// Share is the folder of MassTransit's file system repository.
	Share string
	// Bucket is the bucket of its Amazon S3 repository.
	Bucket *blobstore.Store
	// Container is the container of its Azure Storage repository.
	Container *blobstore.Store
	// FullTypeNames routes only by names such as "Shop.Messages:Order", and not
	// also by "Order". Set it if two namespaces have a type of one name.
	FullTypeNames bool
	// TimeZone is that of a DateTime that was written with none. Nil is UTC.
	TimeZone *time.Location
}

var (
	_ transport.Resolver  = Resolver{}
	_ transport.Unwrapper = Resolver{}
)

// Resolve implements [transport.Resolver].
func (r Resolver) Resolve(ctx context.Context, e *transport.Envelope, maxSize int64) ([]byte, error) {
	return foreign.Resolve(ctx, r, e, maxSize)
}

// Unwrap implements [transport.Unwrapper].
func (r Resolver) Unwrap(e *transport.Envelope) (*transport.Unwrapped, error) {
	mediaType, body := foreign.MediaType(e), foreign.TrimBOM(e.Body)
	switch {
	case mediaType == envelopeType || foreign.MassTransit.Fits(body):
		m, err := r.unwrapEnvelope(body)
		if err != nil {
			return nil, fmt.Errorf("masstransit: the envelope cannot be read: %w", err)
		}
		return m, nil
	case foreign.MassTransit.Labels(mediaType):
		return nil, fmt.Errorf("masstransit: the content type is %.100q, and only %s is read", mediaType, envelopeType)
	case e.Headers[typesHeader] != "":
		return r.unwrapRaw(e), nil
	}
	return nil, nil
}

func (r Resolver) unwrapEnvelope(body []byte) (*transport.Unwrapped, error) {
	envelope, err := foreign.Members(body)
	if err != nil {
		return nil, err
	}
	message := envelope.Get("message")
	if message == nil {
		return nil, errors.New(`it has no "message"`)
	}
	var urns []string
	if types := envelope.Get("messageType"); types != nil && codec.JSON.Unmarshal(types, &urns) != nil {
		return nil, errors.New(`its "messageType" is not a list of names`)
	}
	headers, err := headersOf(envelope)
	if err != nil {
		return nil, err
	}
	sent, _ := dotnet.ParseTime(foreign.Text(envelope.Get("sentTime")), time.UTC) // or zero
	return &transport.Unwrapped{
		ID:            foreign.ShortID(foreign.Text(envelope.Get("messageId"))),
		Types:         r.typeNames(urns),
		Sent:          sent,
		CorrelationID: foreign.Text(envelope.Get("correlationId")),
		Headers:       headers,
		Body: func(ctx context.Context, t reflect.Type, maxSize int64) ([]byte, string, error) {
			return r.convert(ctx, message, t, maxSize)
		},
	}, nil
}

func headersOf(envelope foreign.Object) (map[string]string, error) {
	headers := map[string]string{}
	if object := envelope.Get("headers"); object != nil {
		members, err := foreign.Members(object)
		if err != nil {
			return nil, fmt.Errorf(`its "headers": %w`, err)
		}
		for _, m := range members {
			if m.Value.Kind() != 'n' {
				headers[m.Name] = foreign.Text(m.Value)
			}
		}
	}
	for member, header := range headerNames {
		if value := envelope.Get(member); value != nil {
			headers[header] = foreign.Text(value)
		}
	}
	return headers, nil
}

// unwrapRaw reads a message from a raw serializer, whose envelope is headers.
func (r Resolver) unwrapRaw(e *transport.Envelope) *transport.Unwrapped {
	body, contentType := e.Body, foreign.MediaType(e)
	return &transport.Unwrapped{
		ID:            foreign.ShortID(e.Headers["MessageId"]),
		Types:         r.typeNames(strings.Split(e.Headers[typesHeader], ";")),
		CorrelationID: e.Headers["CorrelationId"],
		Body: func(ctx context.Context, t reflect.Type, maxSize int64) ([]byte, string, error) {
			if message := foreign.TrimBOM(body); foreign.IsJSON(message) {
				return r.convert(ctx, message, t, maxSize)
			}
			return body, contentType, nil // for a raw handler, or another serializer
		},
	}
}

func (r Resolver) convert(ctx context.Context, message jsontext.Value, t reflect.Type, maxSize int64) ([]byte, string, error) {
	data := &messageData{resolver: r, blobs: foreign.Blobs{Limit: maxSize}}
	converter := dotnet.Converter{Zone: r.TimeZone, MaxSize: maxSize}
	converter.Claim = func(object foreign.Object, t reflect.Type) (jsontext.Value, error) { return data.fill(ctx, object, t) }
	body, err := converter.Convert(message, t)
	if err != nil {
		return nil, "", fmt.Errorf("masstransit: %w", err)
	}
	return body, codec.JSON.ContentType(), nil
}

// typeNames lists what a message goes by. Its URNs name its class, and then its
// base classes and interfaces.
func (r Resolver) typeNames(urns []string) []string {
	var names []string
	for _, urn := range urns {
		full, standard := strings.CutPrefix(strings.TrimSpace(urn), urnPrefix)
		if full == "" {
			continue
		}
		names = append(names, full)
		if bare := bareName(full); standard && !r.FullTypeNames && bare != full && bare != "" {
			names = append(names, bare)
		}
	}
	return names
}

// bareName returns Order for Shop:Order and Shop:Outer+Order, and Fault for
// MassTransit:Fault[[Shop:Order]].
func bareName(full string) string {
	name, _, _ := strings.Cut(full, "[[")
	if parts := strings.Split(name, ":"); len(parts) > 1 {
		name = parts[1] // an assembly may follow
	}
	return name[strings.LastIndexByte(name, '+')+1:]
}
