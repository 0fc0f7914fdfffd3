// Package otelbus gives a bus OpenTelemetry spans and metrics, by the messaging
// semantic conventions. Call [Open] in place of bus.Open:
//
//	b, err := otelbus.Open(ctx, bus.Config{TransportURL: "amqp://host", StoreURL: "s3://bucket"})
//
// A program that does not import this package links no OpenTelemetry code.
package otelbus

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/claimbus/claimbus/bus"
)

const scope = "github.com/claimbus/claimbus/bus/otelbus"

// Option replaces one of OpenTelemetry's global settings.
type Option func(*settings)

type settings struct {
	tracers    trace.TracerProvider
	meters     metric.MeterProvider
	propagator propagation.TextMapPropagator
}

// WithTracerProvider replaces the global tracer provider.
func WithTracerProvider(p trace.TracerProvider) Option { return func(s *settings) { s.tracers = p } }

// WithMeterProvider replaces the global meter provider.
func WithMeterProvider(p metric.MeterProvider) Option { return func(s *settings) { s.meters = p } }

// WithPropagator replaces the default: W3C trace context, and the global propagator.
func WithPropagator(p propagation.TextMapPropagator) Option {
	return func(s *settings) { s.propagator = p }
}

// Open is bus.Open with spans and metrics, outside any middleware in config.
// The meter provider reads the bus's counts for as long as it lives, so its
// last export has them even after the bus is closed.
func Open(ctx context.Context, config bus.Config, options ...Option) (*bus.Bus, error) {
	s := settings{
		tracers: otel.GetTracerProvider(), meters: otel.GetMeterProvider(),
		// The global one carries nothing until it is set.
		propagator: propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, otel.GetTextMapPropagator()),
	}
	for _, option := range options {
		option(&s)
	}
	if s.tracers == nil || s.meters == nil || s.propagator == nil {
		return nil, errors.New("otelbus: a provider or the propagator is nil")
	}
	meter := s.meters.Meter(scope, metric.WithSchemaURL(schemaURL))
	measures, err := newInstruments(meter)
	if err != nil {
		return nil, fmt.Errorf("otelbus: %w", err)
	}
	o := &observer{tracer: s.tracers.Tracer(scope, trace.WithSchemaURL(schemaURL)), propagator: s.propagator, instruments: measures}
	config.SendMiddleware = slices.Concat([]bus.SendMiddleware{o.send}, config.SendMiddleware)
	config.HandleMiddleware = slices.Concat([]bus.HandleMiddleware{o.handle}, config.HandleMiddleware)
	b, err := bus.Open(ctx, config)
	if err != nil {
		return nil, err
	}
	o.broker = newBroker(b.Transport(), config.TransportURL)
	if err := observeStats(meter, b, o.broker); err != nil {
		return nil, errors.Join(fmt.Errorf("otelbus: %w", err), b.Close())
	}
	return b, nil
}

// observer is the middleware of one bus.
type observer struct {
	instruments
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	broker     broker
}
