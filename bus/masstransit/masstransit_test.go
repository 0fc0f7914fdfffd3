package masstransit_test

// The messages here follow a description of the format. MassTransit wrote none of them.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	"github.com/claimbus/claimbus/bus/masstransit"
	"github.com/claimbus/claimbus/bus/transport"
)

// Order shares the member "correlationId" with an envelope.
type Order struct {
	OrderID       string
	CorrelationID string
}

const (
	envelopeType = "application/vnd.masstransit+json"
	messageID    = "3d5c0000-5d20-0015-1b4e-08d8a1b2c3d4"
	orderTypes   = `["urn:message:Shop.Messages:Order","urn:message:Shop.Messages:IEvent"]`
	orderJSON    = `{"orderId":"A-7"}`
)

var config = foreigntest.With(masstransit.Resolver{})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func envelope(types, message string) transport.Envelope {
	return transport.Envelope{ContentType: envelopeType, Body: []byte(`{
  "messageId": "` + messageID + `",
  "requestId": null,
  "correlationId": "c-1",
  "conversationId": "v-1",
  "responseAddress": "rabbitmq://broker/replies?temporary=true",
  "messageType": ` + types + `,
  "message": ` + message + `,
  "expirationTime": null,
  "sentTime": "2020-03-04T05:06:07.1234567Z",
  "headers": {"tenant": "t", "MT-Redelivery-Count": 2, "unset": null, "claimbus-attempt": "9"},
  "host": {"machineName": "web-1", "processId": 7}
}`)}
}

func TestAnEnvelope(t *testing.T) {
	e := envelope(orderTypes, orderJSON)
	for name, e := range map[string]transport.Envelope{
		"labelled":                 e,
		"labelled by an attribute": {Body: e.Body, Headers: map[string]string{"Content-Type": envelopeType}},
		"unlabelled":               {Body: e.Body},
		"from Windows":             {ContentType: envelopeType + "; charset=utf-8", Body: []byte("\ufeff" + strings.ReplaceAll(string(e.Body), "\n", "\r\n"))},
		"in Pascal case":           {Body: []byte(strings.ReplaceAll(string(e.Body), `"message`, `"Message`))},
	} {
		t.Run(name, func(t *testing.T) {
			m := foreigntest.Deliver[Order](t, config, e).Handled(t)
			delete(m.Headers, "Content-Type")
			headers := map[string]string{"tenant": "t", "MT-Redelivery-Count": "2", "ConversationId": "v-1", "MT-Response-Address": "rabbitmq://broker/replies?temporary=true"}
			if m.Body != (Order{OrderID: "A-7"}) || m.ID != messageID || m.Type != "Order" || m.CorrelationID != "c-1" || m.Attempt != 1 ||
				!m.Sent.Equal(time.Date(2020, 3, 4, 5, 6, 7, 123456700, time.UTC)) || !maps.Equal(m.Headers, headers) {
				t.Errorf("got %+v", m)
			}
		})
	}
}

func TestTheRawSerializersHeaders(t *testing.T) {
	e := transport.Envelope{ContentType: "application/json", Body: []byte(orderJSON), Headers: map[string]string{
		"MT-MessageType": "urn:message:Shop:RushOrder;urn:message:Shop:Order", "MessageId": messageID, "CorrelationId": "c-1",
	}}
	if m := foreigntest.Deliver[Order](t, config, e).Handled(t); m.Body.OrderID != "A-7" || m.ID != messageID || m.CorrelationID != "c-1" {
		t.Errorf("got %+v", m)
	}
}

func TestTypeNames(t *testing.T) {
	for urn, want := range map[string][]string{
		"urn:message:Shop.Messages:Order":             {"Shop.Messages:Order", "Order"},
		"urn:message:Shop:Contracts+Order":            {"Shop:Contracts+Order", "Order"},
		"urn:message:Shop:Order:Shop.Contracts":       {"Shop:Order:Shop.Contracts", "Order"},
		"urn:message:Shop:Order[]":                    {"Shop:Order[]", "Order[]"},
		"urn:message:MassTransit:Fault[[Shop:Order]]": {"MassTransit:Fault[[Shop:Order]]", "Fault"},
		"urn:message:order-placed":                    {"order-placed"},
		"shop:orders:placed":                          {"shop:orders:placed"},
	} {
		e := envelope(fmt.Sprintf("[%q]", urn), orderJSON)
		m, err := masstransit.Resolver{}.Unwrap(&e)
		must(t, err)
		full, err := masstransit.Resolver{FullTypeNames: true}.Unwrap(&e)
		must(t, err)
		if !slices.Equal(m.Types, want) || !slices.Equal(full.Types, want[:1]) {
			t.Errorf("%s goes by %q, and in full by %q", urn, m.Types, full.Types)
		}
	}
}

func TestTheMostExactHandlerIsChosen(t *testing.T) {
	type IEvent struct{}
	bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
		var got []string
		ep := h.Endpoint(foreigntest.Queue, bus.EndpointConfig{})
		bus.Handle(ep, func(_ context.Context, m *bus.Message[IEvent]) error { got = append(got, "event "+m.Type); return nil })
		bus.Handle(ep, func(_ context.Context, m *bus.Message[Order]) error { got = append(got, "order "+m.Type); return nil })
		bus.HandleRaw(ep, func(_ context.Context, m *bus.Message[[]byte]) error {
			got = append(got, "raw "+string(m.Body))
			return nil
		})
		for _, types := range []string{orderTypes, `["urn:message:Shop:Refund","urn:message:Shop:IEvent"]`, `["urn:message:Shop:Other"]`} {
			foreigntest.Put(t, h, envelope(types, orderJSON))
			h.Settle()
		}
		if want := []string{"order Order", "event IEvent", "raw " + orderJSON}; !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

func TestDotNetValues(t *testing.T) {
	type Order struct {
		Placed, Unset time.Time
		Note          string
		Total         float64
		Within        time.Duration
	}
	zone := time.FixedZone("", -5*3600)
	e := envelope(orderTypes, `{"placed":"2020-03-04T05:06:07","unset":"0001-01-01T00:00:00","note":"2020-03-04T05:06:07","total":"12.50","within":"1.00:00:00"}`)
	got := foreigntest.Deliver[Order](t, foreigntest.With(masstransit.Resolver{TimeZone: zone}), e).Handled(t).Body
	if !got.Placed.Equal(time.Date(2020, 3, 4, 5, 6, 7, 0, zone)) || !got.Unset.IsZero() || got.Note != "2020-03-04T05:06:07" || got.Total != 12.5 || got.Within != 24*time.Hour {
		t.Errorf("got %+v", got)
	}
}

func TestWhatIsRefused(t *testing.T) {
	whole := envelope(orderTypes, orderJSON).Body
	for cause, e := range map[string]transport.Envelope{
		`has no "message"`:    envelope(orderTypes, "null"),
		"not a list of names": envelope(`"urn:message:Shop:Order"`, orderJSON),
		"cannot be read":      {ContentType: envelopeType, Body: whole[:len(whole)-1]},
		"masstransit+bson":    {ContentType: "application/vnd.masstransit+bson", Body: []byte{5, 0, 0, 0, 0}},
		"no handler":          envelope(`["urn:message:MassTransit:Fault[[Shop:Order]]"]`, `{"message":`+orderJSON+`}`),
		"Order":               envelope(orderTypes, `{"email":"a"}`),
	} {
		foreigntest.Deliver[Order](t, config, e).Dead(t, cause)
	}
	foreigntest.Deliver[Order](t, foreigntest.With(masstransit.Resolver{FullTypeNames: true}), envelope(orderTypes, orderJSON)).Dead(t, "Shop.Messages:Order")
}

func TestOtherMessagesAreLeftAlone(t *testing.T) {
	e := transport.Envelope{Body: []byte(`{"orderId":"A-7","messageType":["sms"],"message":{"orderId":"B"}}`)}
	if got := foreigntest.Deliver[Order](t, config, e).Handled(t).Body; got.OrderID != "A-7" {
		t.Errorf("got %+v", got)
	}
}

func TestWithoutTheResolver(t *testing.T) {
	type Envelope struct{ Message Order }
	e := envelope(orderTypes, orderJSON)
	for _, e := range []transport.Envelope{e, {Body: e.Body}} {
		foreigntest.Deliver[Order](t, foreigntest.With(), e).Dead(t, "add masstransit.Resolver")
		if got := foreigntest.Deliver[Envelope](t, foreigntest.With(), e).Handled(t).Body; got.Message.OrderID != "A-7" {
			t.Errorf("a struct for the whole envelope got %+v", got)
		}
	}
}

func TestARetryIsTheSameMessage(t *testing.T) {
	config := config
	config.MaxMessageSize = 4096
	const types = `["urn:message:Shop:RushOrder","urn:message:Shop:Order"]`
	// The larger size leaves no room for a retry's headers, so the body moves to the store.
	for _, size := range []int{1, 4040 - len(envelope(types, orderJSON).Body)} {
		bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
			var got []string
			bus.Handle(h.Endpoint(foreigntest.Queue, bus.EndpointConfig{}), func(_ context.Context, m *bus.Message[Order]) error {
				got = append(got, fmt.Sprintln(m.ID, m.CorrelationID, m.Headers["tenant"], len(m.Body.OrderID) == size))
				return errors.New("not yet")
			})
			e := envelope(types, fmt.Sprintf(`{"orderId":%q}`, strings.Repeat("a", size)))
			foreigntest.Put(t, h, transport.Envelope{Body: e.Body})
			h.Settle()
			letters := h.DeadLetters()
			if !slices.Equal(got, slices.Repeat([]string{messageID + " c-1 t true\n"}, 4)) || len(letters) != 1 || letters[0].ID != messageID {
				t.Errorf("with %d bytes: got %q, and the dead letters %+v", size, got, letters)
			}
		})
	}
}
