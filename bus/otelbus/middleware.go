package otelbus

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
)

const (
	typeKey    = attribute.Key("claimbus.message.type")
	attemptKey = attribute.Key("claimbus.attempt")
	fitKey     = attribute.Key("claimbus.fit")
	stagedKey  = attribute.Key("claimbus.staged")
	movedKey   = attribute.Key("claimbus.moved.bytes")
)

// errPanic stands for the result of a call that did not return.
var errPanic = errors.New("panic")

// text makes a string UTF-8, as OTLP cannot export a batch with one that is not.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func (o *observer) send(next bus.SendFunc) bus.SendFunc {
	return func(ctx context.Context, m *bus.Outgoing) error {
		name := "send"
		if m.To.Topic {
			name = "publish"
		}
		destination := destinationKey.String(text(m.To.Name))
		ctx, op := o.start(ctx, name+" "+text(m.To.Name), o.broker.with(m.To.Topic,
			destination, operationNameKey.String(name), operationTypeKey.String("send"),
		), trace.WithSpanKind(trace.SpanKindProducer))
		o.propagator.Inject(ctx, propagation.MapCarrier(m.Headers))

		err := errPanic
		defer func() {
			fit, moved := describe(m.Report)
			if op.span.IsRecording() {
				op.span.SetAttributes(messageIDKey.String(text(m.ID)), typeKey.String(text(m.Type)))
				if err == nil {
					op.span.SetAttributes(bodySizeKey.Int64(m.Report.Size), fit, movedKey.Int64(moved))
				}
			}
			if m.Staged { // its transaction may yet be rolled back
				op.span.SetAttributes(stagedKey.Bool(true))
				op.end(ctx, err, o.staged, o.stageDuration)
			} else {
				op.end(ctx, err, o.sent, o.sendDuration)
			}
			if moved > 0 {
				o.moved.Add(ctx, moved, metric.WithAttributes(o.broker.with(m.To.Topic, destination)...))
			}
			if err == nil && enabled(ctx, o.size) {
				o.size.Record(ctx, m.Report.Size, metric.WithAttributes(o.broker.with(m.To.Topic, destination, fit)...))
			}
		}()
		err = next(ctx, m)
		return err
	}
}

// describe says how a message was made to fit, and how many bytes went to the store.
func describe(report databus.Report) (fit attribute.KeyValue, moved int64) {
	for _, claim := range report.Moved {
		moved += claim.Size
	}
	switch {
	case len(report.Moved) > 0:
		return fitKey.String("stored"), moved
	case report.Compressed:
		return fitKey.String("compressed"), 0
	}
	return fitKey.String("plain"), 0
}

func (o *observer) handle(next bus.HandleFunc) bus.HandleFunc {
	return func(ctx context.Context, m *bus.Incoming) error {
		source := m.Queue
		attributes := o.broker.with(false, operationNameKey.String("process"), operationTypeKey.String("process"))
		if m.Topic != "" {
			source = text(m.Topic)
			attributes = append(attributes, subscriptionKey.String(m.Queue))
		}
		// A span round the endpoint's Run is no parent for all that it ever handles.
		ctx = o.propagator.Extract(trace.ContextWithSpanContext(ctx, trace.SpanContext{}), propagation.MapCarrier(m.Headers))
		ctx, op := o.start(ctx, "process "+source, append(attributes, destinationKey.String(source)),
			trace.WithSpanKind(trace.SpanKindConsumer), trace.WithLinks(trace.LinkFromContext(ctx)))
		if op.span.IsRecording() {
			op.span.SetAttributes(messageIDKey.String(text(m.ID)), typeKey.String(text(m.Type)), attemptKey.Int(m.Attempt))
		}

		err := errPanic
		defer func() { op.end(ctx, err, o.consumed, o.processDuration) }()
		err = next(ctx, m)
		return err
	}
}

// operation is one send, or one run of a handler.
type operation struct {
	span       trace.Span
	began      time.Time
	attributes []attribute.KeyValue // those with few enough values for a metric
}

func (o *observer) start(ctx context.Context, name string, attributes []attribute.KeyValue, options ...trace.SpanStartOption) (context.Context, operation) {
	ctx, span := o.tracer.Start(ctx, name, append(options, trace.WithAttributes(attributes...))...)
	return ctx, operation{span: span, began: time.Now(), attributes: attributes}
}

func (op operation) end(ctx context.Context, err error, count metric.Int64Counter, duration metric.Float64Histogram) {
	if err != nil {
		kind := errorType(err)
		op.attributes = append(slices.Clip(op.attributes), kind)
		op.span.SetAttributes(kind)
		op.span.SetStatus(codes.Error, text(err.Error()))
	}
	if enabled(ctx, count) || enabled(ctx, duration) {
		attributes := metric.WithAttributes(op.attributes...)
		count.Add(ctx, 1, attributes)
		duration.Record(ctx, time.Since(op.began).Seconds(), attributes)
	}
	op.span.End()
}

// errorTypes is in the order of precedence, as an error may match several.
var errorTypes = []struct {
	err  error
	name string
}{
	{errPanic, "panic"},
	{bus.ErrOutcomeUnknown, "outcome_unknown"},
	{bus.ErrUnavailable, "unavailable"},
	{bus.ErrDenied, "denied"},
	{bus.ErrNoRoute, "no_route"},
	{bus.ErrTooLarge, "too_large"},
	{bus.ErrPaused, "paused"},
	{bus.ErrClosed, "closed"},
	{databus.ErrCorrupt, "corrupt"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
}

func errorType(err error) attribute.KeyValue {
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return errorTypeKey.String(known.name)
		}
	}
	return errorTypeKey.String(otherError)
}
