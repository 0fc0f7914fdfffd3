package otel_test

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/otelbus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/ledger"
)

type Order struct{ Data []byte }

type fixture struct {
	*testing.T
	bus     *bus.Bus
	tracer  trace.Tracer
	spans   *tracetest.SpanRecorder
	metrics *sdkmetric.ManualReader
}

func config() bus.Config {
	return bus.Config{TransportURL: "mem://", StoreURL: "mem://", MaxMessageSize: 4096, Logger: slog.New(slog.DiscardHandler)}
}

func run(t *testing.T, test func(f *fixture)) { runWith(t, config, test) }

func runWith(t *testing.T, config func() bus.Config, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, spans: tracetest.NewSpanRecorder(), metrics: sdkmetric.NewManualReader()}
		tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(f.spans))
		var err error
		f.tracer = tracers.Tracer("test")
		f.bus, err = otelbus.Open(t.Context(), config(),
			otelbus.WithTracerProvider(tracers), otelbus.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.metrics))))
		f.must(err)
		defer f.bus.Close()
		test(f)
	})
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) sent(_ string, err error) {
	f.Helper()
	f.must(err)
}

func (f *fixture) endpoint(queue string, fn func(context.Context, *bus.Message[Order]) error, topics ...string) *bus.Endpoint {
	ep := f.bus.Endpoint(queue, bus.EndpointConfig{Topics: topics})
	bus.Handle(ep, fn)
	f.must(ep.Declare(f.Context()))
	return ep
}

func (f *fixture) runFor(ctx context.Context, d time.Duration, ep *bus.Endpoint) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	f.must(ep.Run(ctx))
}

func (f *fixture) named(name string) []sdktrace.ReadOnlySpan {
	return slices.DeleteFunc(f.spans.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != name })
}

// has reports whether every "key=value" is among the attributes.
func has(attributes []attribute.KeyValue, pairs ...string) bool {
	return !slices.ContainsFunc(pairs, func(pair string) bool {
		return !slices.ContainsFunc(attributes, func(a attribute.KeyValue) bool { return string(a.Key)+"="+a.Value.String() == pair })
	})
}

// wantMetric checks a sum, or a histogram's count, over the points with the given attributes.
func (f *fixture) wantMetric(want int64, name string, pairs ...string) {
	f.Helper()
	var all metricdata.ResourceMetrics
	f.must(f.metrics.Collect(f.Context(), &all))
	var got int64
	add := func(attributes attribute.Set, n int64) {
		if has(attributes.ToSlice(), pairs...) {
			got += n
		}
	}
	for _, m := range all.ScopeMetrics[0].Metrics {
		if m.Name != name {
			continue
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Histogram[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, int64(p.Count))
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, int64(p.Count))
			}
		}
	}
	if got != want {
		f.Errorf("%s%v is %d, want %d", name, pairs, got, want)
	}
}

func TestOneTraceCoversRetriesTheDeadLetterAndItsReplay(t *testing.T) {
	run(t, func(f *fixture) {
		fixed := false
		ep := f.endpoint("orders", func(ctx context.Context, m *bus.Message[Order]) error {
			if fixed {
				_, err := f.bus.Publish(ctx, "placed", m.Body)
				return err
			} else if m.Attempt == 2 {
				panic("oops")
			}
			return errors.New("declined")
		})
		ctx, request := f.tracer.Start(f.Context(), "request")
		f.sent(f.bus.SendAsync(ctx, "orders", Order{}, bus.WithID("o-1")).Wait(ctx))
		f.runFor(f.Context(), time.Hour, ep)
		for listed, err := range ledger.Of(f.bus.DataBus()).DeadLetters(ctx) {
			f.must(err)
			letter, e, err := ledger.Of(f.bus.DataBus()).OpenLetter(ctx, listed.Parsed)
			if f.must(err); letter.TraceID != request.SpanContext().TraceID().String() {
				f.Errorf("the dead letter has the trace %q", letter.TraceID)
			}
			f.sent(f.bus.Replay(f.Context(), "orders", e).Wait(ctx))
		}
		fixed = true
		f.runFor(f.Context(), time.Hour, ep)

		sends, runs, events := f.named("send orders"), f.named("process orders"), f.named("publish placed")
		if len(sends) != 1 || len(runs) != 5 || len(events) != 1 {
			f.Fatalf("%d sends, %d runs and %d events", len(sends), len(runs), len(events))
		}
		send := sends[0]
		if !send.Parent().Equal(request.SpanContext()) || send.SpanKind() != trace.SpanKindProducer || !has(send.Attributes(),
			"messaging.system="+f.bus.Transport().Caps().System, "messaging.operation.type=send", "messaging.destination.name=orders", "messaging.message.id=o-1") {
			f.Errorf("the send's span: %v", send.Attributes())
		}
		for i, want := range []string{"error.type=_OTHER", "error.type=panic", "claimbus.attempt=3", "claimbus.attempt=4", "claimbus.attempt=1"} {
			s, origin := runs[i], send.SpanContext().WithRemote(true)
			if !s.Parent().Equal(origin) || !s.Links()[0].SpanContext.Equal(origin) || s.SpanKind() != trace.SpanKindConsumer ||
				(s.Status().Code == codes.Error) != (i < 4) || !has(s.Attributes(), want, "messaging.operation.type=process", "messaging.message.id=o-1") {
				f.Errorf("run %d: %v, %v", i, s.Status(), s.Attributes())
			}
		}
		derivedID := "messaging.message.id="
		if !events[0].Parent().Equal(runs[4].SpanContext()) || has(events[0].Attributes(), derivedID) {
			f.Errorf("the event's span: %v", events[0].Attributes())
		}

		f.must(f.bus.Close()) // the last export comes later still
		f.wantMetric(1, "claimbus.endpoint.messages", "claimbus.outcome=dead_lettered", "messaging.destination.name=orders")
		f.wantMetric(3, "claimbus.endpoint.messages", "claimbus.outcome=retried")
		f.wantMetric(1, "claimbus.endpoint.messages", "claimbus.outcome=handled")
		f.wantMetric(5, "messaging.client.consumed.messages")
		f.wantMetric(3, "messaging.process.duration", "error.type=_OTHER")
	})
}

func TestSendMetrics(t *testing.T) {
	run(t, func(f *fixture) {
		noise := make([]byte, 50_000)
		rand.Read(noise)
		for _, data := range [][]byte{nil, make([]byte, 50_000), noise} {
			f.sent(f.bus.Send(f.Context(), "orders", Order{data}))
		}
		f.bus.Pause()
		if _, err := f.bus.Send(f.Context(), "orders", Order{}); !errors.Is(err, bus.ErrPaused) {
			f.Fatal(err)
		}
		for _, fit := range []string{"plain", "compressed", "stored"} {
			f.wantMetric(1, "claimbus.message.size", "claimbus.fit="+fit)
		}
		f.wantMetric(50_000, "claimbus.store.moved", "messaging.destination.name=orders")
		f.wantMetric(4, "messaging.client.operation.duration", "messaging.operation.name=send")
		f.wantMetric(1, "messaging.client.sent.messages", "error.type=paused")
		f.wantMetric(1, "claimbus.send.paused")
	})
}

func TestBreakerStateAndSubscriptions(t *testing.T) {
	run(t, func(f *fixture) {
		recovery := time.Now().Add(time.Minute)
		ep := f.endpoint("mail", func(context.Context, *bus.Message[Order]) error {
			if time.Now().Before(recovery) {
				return bus.Unavailable(errors.New("down"))
			}
			return nil
		}, "placed")
		for range 30 {
			f.sent(f.bus.Publish(f.Context(), "placed", Order{}))
		}
		go func() { _ = ep.Run(f.Context()) }()
		time.Sleep(time.Second)
		f.wantMetric(1, "claimbus.endpoint.breaker.open", "messaging.destination.name=mail")
		time.Sleep(time.Hour)
		f.wantMetric(0, "claimbus.endpoint.breaker.open")
		f.wantMetric(30, "claimbus.endpoint.messages", "claimbus.outcome=handled")
		if got := f.named("process placed")[0].Attributes(); !has(got, "messaging.destination.subscription.name=mail", "error.type=unavailable") {
			f.Errorf("got %v", got)
		}
	})
}

func TestAMessageWithNoTraceStartsItsOwn(t *testing.T) {
	run(t, func(f *fixture) {
		ep := f.endpoint("orders", func(context.Context, *bus.Message[Order]) error { return nil })
		untraced, err := bus.Open(f.Context(), bus.Config{Transport: f.bus.Transport(), Store: f.bus.Store()})
		f.must(err)
		defer untraced.Close()
		f.sent(untraced.Send(f.Context(), "orders", Order{}, bus.WithHeader("traceparent", "malformed")))
		ctx, _ := f.tracer.Start(f.Context(), "main")
		f.runFor(ctx, time.Second, ep)
		if span := f.named("process orders")[0]; span.Parent().IsValid() || len(span.Links()) > 0 {
			f.Errorf("it has the parent %v", span.Parent())
		}
	})
}

func TestWithNoProviderMessagesAreUnchanged(t *testing.T) {
	b, err := otelbus.Open(t.Context(), config())
	f := &fixture{T: t, bus: b}
	f.must(err)
	defer b.Close()
	headers := make(chan map[string]string, 1)
	ep := f.endpoint("orders", func(_ context.Context, m *bus.Message[Order]) error {
		headers <- m.Headers
		return nil
	})
	go func() { _ = ep.Run(t.Context()) }()
	f.sent(b.Send(t.Context(), "orders", Order{}))
	if got := <-headers; len(got) > 0 {
		t.Errorf("got the headers %v", got)
	}
}

// An exporter refuses a whole batch for one string that is not UTF-8.
func TestTextsFromMessagesAreUTF8(t *testing.T) {
	run(t, func(f *fixture) {
		ep := f.bus.Endpoint("orders", bus.EndpointConfig{Topics: []string{"topic\xff"}})
		bus.HandleRaw(ep, func(context.Context, *bus.Message[[]byte]) error { return errors.New("bad \xff") })
		f.must(ep.Declare(f.Context()))
		errs := make([]error, 1)
		foreign := transport.Envelope{ID: "id\xff", Type: "type\xff", Headers: map[string]string{"claimbus-topic": "topic\xff"}, Body: []byte("{}")}
		f.bus.Transport().Send(f.Context(), transport.Address{Name: "orders"}, []transport.Outgoing{{Envelope: foreign}}, errs)
		f.must(errs[0])
		f.runFor(f.Context(), time.Second, ep)

		spans := f.spans.Ended()
		if len(spans) != 1 {
			f.Fatalf("there are %d spans", len(spans))
		}
		texts := []string{spans[0].Name(), spans[0].Status().Description}
		for _, a := range spans[0].Attributes() {
			texts = append(texts, a.Value.AsString())
		}
		for _, text := range texts {
			if !utf8.ValidString(text) {
				f.Errorf("the span has %q", text)
			}
		}
	})
}
