package bus_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
	"github.com/claimbus/claimbus/bus/cloudevents"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	"github.com/claimbus/claimbus/bus/masstransit"
	"github.com/claimbus/claimbus/bus/nservicebus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// Each message goes to an endpoint that has one handler for a struct, and default settings.
func TestOtherSoftwaresMessagesAreReadOrKept(t *testing.T) {
	type Order struct {
		OrderID string
		Number  int
	}
	wrongType := databus.ErrWrongType.Error()
	seven := transport.Envelope{Body: []byte(`{"Number":7}`)}
	massTransit := transport.Envelope{
		ContentType: "application/vnd.masstransit+json",
		Body:        []byte(`{"messageType":["urn:message:Shop:Order"],"message":{"orderId":"A-7"}}`),
	}
	everyResolver := foreigntest.With(cloudevents.Resolver{}, masstransit.Resolver{}, nservicebus.Resolver{})

	t.Run("MassTransit", func(t *testing.T) {
		foreigntest.Deliver[Order](t, foreigntest.With(), massTransit).Dead(t, "add masstransit.Resolver")
		if got := foreigntest.Deliver[Order](t, everyResolver, massTransit).Handled(t).Body; got.OrderID != "A-7" {
			t.Errorf("got %+v", got)
		}
	})
	for name, config := range map[string]bus.Config{"no resolver": foreigntest.With(), "every resolver": everyResolver} {
		t.Run(name, func(t *testing.T) {
			for body, cause := range map[string]string{`null`: "is null", `{"Email":"a"}`: wrongType, `{"s3BucketName":"B","s3Key":"k"}`: wrongType} {
				foreigntest.Deliver[Order](t, config, transport.Envelope{Body: []byte(body)}).Dead(t, cause)
				foreigntest.Deliver[*Order](t, config, transport.Envelope{Body: []byte(body)}).Dead(t, cause)
			}
			for _, e := range []transport.Envelope{
				{Body: []byte("\ufeff" + `{"Number":7}`)},
				{Body: seven.Body, ContentType: "application/octet-stream"},
				{Body: seven.Body, ContentType: "text/plain; charset=utf-8"},
				foreigntest.Gzipped(seven),
			} {
				if got := foreigntest.Deliver[Order](t, config, e).Handled(t).Body; got.Number != 7 {
					t.Errorf("%q gave %+v", e.Body, got)
				}
			}
			config.MaxMemory = 1 << 20
			bomb := transport.Envelope{Body: fmt.Appendf(nil, `{"Number":7%s}`, strings.Repeat(" ", 2<<20))}
			foreigntest.Deliver[Order](t, config, foreigntest.Gzipped(bomb)).Dead(t, "MaxMemory")
		})
	}
}

func TestTwoPackagesTypesOfOneNameAreNotConfused(t *testing.T) {
	fromUsers := func() any {
		type Created struct{ Email string }
		return Created{"a@example.com"}
	}()
	type Created struct {
		Invoice string
		Cents   int
	}
	for _, options := range [][]bus.HandleOption{nil, {bus.OnTopic("billing")}} {
		bustest.RunWith(t, foreigntest.With(), func(t *testing.T, h *bustest.Harness) {
			var got []Created
			ep := h.Endpoint("mailer", bus.EndpointConfig{Topics: []string{"users", "billing"}})
			bus.Handle(ep, func(_ context.Context, m *bus.Message[Created]) error {
				got = append(got, m.Body)
				return nil
			}, options...)
			stray := h.Publish("users", fromUsers)
			h.Publish("billing", Created{"I-1", 5})
			kept := 0
			for _, err := range deadletter.Of(h.Bus).List(t.Context(), deadletter.Filter{IDs: []string{stray.ID}}) {
				if err != nil {
					t.Fatal(err)
				}
				kept++
			}
			if !slices.Equal(got, []Created{{"I-1", 5}}) || kept != 1 {
				t.Errorf("got %+v, and kept %d", got, kept)
			}
		})
	}
}

func TestAProducersOwnFactsLastThroughRetryAndReplay(t *testing.T) {
	type Order struct{ Number int }
	config := foreigntest.With()
	config.TypeHeader, config.IDHeader = "event-type", "event-id"
	bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
		var got []string
		failure := errors.New("not yet")
		bus.Handle(h.Endpoint(foreigntest.Queue, bus.EndpointConfig{}), func(_ context.Context, m *bus.Message[Order]) error {
			got = append(got, fmt.Sprintln(m.ID, m.Type, m.CorrelationID, m.ReplyTo, m.Body.Number))
			return failure
		}, bus.Alias("order.placed"))
		foreigntest.Put(t, h, foreigntest.Gzipped(transport.Envelope{Body: []byte(`{"number":7}`), Headers: map[string]string{
			"event-type": "order.placed", "event-id": "e-1", transport.CorrelationHeader: "c-1", transport.ReplyToHeader: "answers",
		}}))
		h.Settle()
		failure = nil
		if _, err := deadletter.Of(h.Bus).Replay(t.Context(), h.Bus, deadletter.Filter{IDs: []string{"e-1"}}, deadletter.Options{}); err != nil {
			t.Fatal(err)
		}
		h.Settle()
		if !slices.Equal(got, slices.Repeat([]string{"e-1 order.placed c-1 answers 7\n"}, 5)) || len(h.DeadLetters()) > 0 {
			t.Errorf("got %q, and the dead letters %+v", got, h.DeadLetters())
		}
	})
}

type withBytes struct{ Content []byte }

type withBlob struct{ Content databus.Blob }

func TestAFieldCanChangeBetweenBytesAndBlob(t *testing.T) {
	config := foreigntest.With()
	config.MaxMessageSize = 4096
	for _, size := range []int{10, 1 << 20} {
		content := bytes.Repeat([]byte{0xfe}, size)
		bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
			var asBytes, asBlob []byte
			bus.Handle(h.Endpoint("bytes", bus.EndpointConfig{}), func(_ context.Context, m *bus.Message[withBytes]) error {
				asBytes = m.Body.Content
				return nil
			}, bus.Alias("withBlob"))
			bus.Handle(h.Endpoint("blobs", bus.EndpointConfig{}), func(ctx context.Context, m *bus.Message[withBlob]) error {
				r, err := m.Body.Content.Open(ctx)
				if err == nil {
					asBlob, err = io.ReadAll(r)
				}
				return err
			}, bus.Alias("withBytes"))
			h.Send("bytes", withBlob{databus.FromBytes(content)})
			h.Send("blobs", withBytes{content})
			if !bytes.Equal(asBytes, content) || !bytes.Equal(asBlob, content) {
				t.Errorf("%d bytes came as %d and %d; the dead letters are %+v", size, len(asBytes), len(asBlob), h.DeadLetters())
			}
		})
	}
}

func TestAnEnvelopeThatSharesAMemberIsNotTakenForItsMessage(t *testing.T) {
	type Order struct{ ID, OrderID, Message string }
	event := transport.Envelope{Body: []byte(`{"id":"e","detail-type":"Order","source":"shop","detail":{"orderId":"A-7"}}`)}
	foreigntest.Deliver[Order](t, foreigntest.With(), event).Dead(t, "EventBridge")
	whole := foreigntest.Deliver[struct{ Detail Order }](t, foreigntest.With(), event).Handled(t)
	if whole.Body.Detail.OrderID != "A-7" {
		t.Errorf("got %+v", whole.Body)
	}
	notification := transport.Envelope{Body: []byte(`{"Type":"Notification","MessageId":"m","TopicArn":"t","Message":"{}"}`)}
	foreigntest.Deliver[Order](t, foreigntest.With(), notification).Dead(t, "raw message delivery")
}
