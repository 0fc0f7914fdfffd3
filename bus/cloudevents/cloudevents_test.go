package cloudevents_test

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
	"github.com/claimbus/claimbus/bus/cloudevents"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
)

// Order shares the member "id" with an event.
type Order struct {
	ID    string
	Total int
}

func (Order) MessageType() string { return orderType }

const (
	orderType      = "com.example.order.placed"
	structuredType = "application/cloudevents+json"
	orderJSON      = `{"id":"A-7","total":12}`
	required       = `"specversion":"1.0","id":"1","source":"/shop","type":"` + orderType + `"`
)

var (
	config  = foreigntest.With(cloudevents.Resolver{})
	anOrder = Order{ID: "A-7", Total: 12}
	alias   = bus.Alias(orderType)
)

func structured(members string) transport.Envelope {
	return transport.Envelope{ContentType: structuredType, Body: []byte("{" + required + members + "}")}
}

func binary(prefix, contentType, body string) transport.Envelope {
	return transport.Envelope{ContentType: contentType, Body: []byte(body), Headers: map[string]string{
		prefix + "specversion": "1.0", prefix + "id": "1", prefix + "source": "/shop", prefix + "type": orderType,
	}}
}

func with(e transport.Envelope, name, value string) transport.Envelope {
	e.Headers = maps.Collect(maps.All(e.Headers))
	e.Headers[name] = value
	return e
}

func labelled(contentType string, e transport.Envelope) transport.Envelope {
	e.ContentType = contentType
	return e
}

func TestEveryModeAndBindingGivesOneMessage(t *testing.T) {
	plain := structured(`,"data":` + orderJSON)
	for name, e := range map[string]transport.Envelope{
		"structured":             plain,
		"with a charset":         labelled("Application/CloudEvents+JSON; charset=UTF-8", plain),
		"unlabelled, as on SQS":  labelled("", plain),
		"labelled as plain JSON": labelled("application/json", plain),
		"labelled by a header":   with(labelled("", plain), "content-type", structuredType),
		"with stale attributes":  with(with(plain, "ce-specversion", "1.0"), "ce-source", "/other"),
		"gzip":                   foreigntest.Gzipped(plain),
		"gzip, unlabelled":       foreigntest.Gzipped(labelled("", plain)),
		"a byte order mark":      {Body: append([]byte("\ufeff\r\n"), plain.Body...)},
		"base64":                 structured(`,"datacontenttype":"application/json","data_base64":"eyJpZCI6IkEtNyIsInRvdGFsIjoxMn0="`),
		"a +json type and nulls": structured(`,"datacontenttype":"application/vnd.shop+json;v=2","data_base64":null,"time":null,"data":` + orderJSON),
		"version 0.3":            structured(`,"specversion":"0.3","datacontentencoding":"base64","data":"eyJpZCI6IkEtNyIsInRvdGFsIjoxMn0="`),
		"RabbitMQ":               binary("ce-", "application/json", orderJSON),
		"HTTP, capitalized":      with(with(binary("Ce-", "", orderJSON), "Content-Type", "application/json"), "Ce-source", "%2Fshop"),
		"Kafka":                  binary("ce_", "", orderJSON),
		"AMQP":                   binary("cloudEvents_", "application/json; charset=utf-8", orderJSON),
		"AMQP with a colon":      binary("cloudEvents:", "application/json", orderJSON),
		"binary, gzip":           foreigntest.Gzipped(binary("ce-", "application/json", orderJSON)),
	} {
		t.Run(name, func(t *testing.T) {
			e.ID, e.Type = "the broker's", "a Service Bus subject"
			m := foreigntest.Deliver[Order](t, config, e).Handled(t)
			if m.Body != anOrder || m.ID != "/shop#1" || m.Type != orderType || m.Headers["ce-source"] != "/shop" || m.Headers["ce-id"] != "1" {
				t.Errorf("got %+v", m)
			}
		})
	}
}

func TestAttributes(t *testing.T) {
	e := structured(`,"time":"2020-03-04t05:06:07.5+01:00","subject":"größe","count":5,"urgent":true,"unset":null,"correlationid":"c","claimbus-attempt":"9","data":` + orderJSON)
	m := foreigntest.Deliver[Order](t, config, with(e, "tenant", "t")).Handled(t)
	if !m.Sent.Equal(time.Date(2020, 3, 4, 4, 6, 7, 5e8, time.UTC)) || m.CorrelationID != "c" || m.Attempt != 1 || m.Anonymous {
		t.Errorf("got %+v", m)
	}
	for name, want := range map[string]string{"ce-subject": "größe", "ce-count": "5", "ce-urgent": "true", "tenant": "t", "ce-unset": "", "ce-data": ""} {
		if m.Headers[name] != want {
			t.Errorf("header %s is %q", name, m.Headers[name])
		}
	}
	// RabbitMQ's binding does not percent-encode.
	m = foreigntest.Deliver[Order](t, config, with(with(binary("ce-", "application/json", orderJSON), "ce-source", "/a%20b"), "ce-time", "soon")).Handled(t)
	if m.ID != "/a%20b#1" || !m.Sent.IsZero() || m.Headers["ce-time"] != "soon" {
		t.Errorf("got %+v", m)
	}
}

func TestIdentityIsSourceAndID(t *testing.T) {
	long := strings.Repeat("s", 300)
	seen := map[string]bool{}
	for _, pair := range [][2]string{{"a", "1"}, {"b", "1"}, {"a", "2"}, {"a#b", "c"}, {"a", "b#c"}, {long, "1"}, {long, "2"}} {
		e := with(with(binary("ce_", "", orderJSON), "ce_source", pair[0]), "ce_id", pair[1])
		m, err := cloudevents.Resolver{}.Unwrap(&e)
		if err != nil || seen[m.ID] || len(m.ID) > 255 {
			t.Fatalf("%q gave %+v, %v", pair, m, err)
		}
		seen[m.ID] = true
	}
}

func TestDataThatIsNotJSON(t *testing.T) {
	type XML string
	for _, e := range []transport.Envelope{
		structured(`,"datacontenttype":"application/xml","data":"<a b=\"c\"/>"`),
		structured(`,"data_base64":"PGEgYj0iYyIvPg=="`),
		binary("ce-", "application/xml", `<a b="c"/>`),
	} {
		text := foreigntest.Deliver[XML](t, config, e, alias).Handled(t).Body
		data := foreigntest.Deliver[[]byte](t, config, e, alias).Handled(t).Body
		raw := foreigntest.DeliverRaw(t, config, e).Handled(t).Body
		if want := `<a b="c"/>`; string(text) != want || string(data) != want || string(raw) != want {
			t.Errorf("%s gave %q, %q and %q", e.Body, text, data, raw)
		}
	}
	if got := foreigntest.Deliver[string](t, config, structured(`,"data":"{\"a\":1}"`), alias).Handled(t).Body; got != `{"a":1}` {
		t.Errorf("a JSON string gave %q", got)
	}
	foreigntest.Deliver[string](t, config, structured(`,"data_base64":"/w=="`), alias).Dead(t, "not UTF-8")
}

type csv struct{ codec.Serializer }

func (csv) ContentType() string { return "text/csv" }

func (csv) Unmarshal(data []byte, v any) error {
	_, err := fmt.Sscanf(string(data), "%d,%s", &v.(*Order).Total, &v.(*Order).ID)
	return err
}

func TestDataContentTypePicksTheSerializer(t *testing.T) {
	config := config
	config.Accept = []codec.Serializer{csv{}}
	for _, e := range []transport.Envelope{structured(`,"datacontenttype":"text/csv; charset=utf-8","data":"12,A-7"`), binary("ce-", "text/csv", "12,A-7")} {
		if got := foreigntest.Deliver[Order](t, config, e).Handled(t).Body; got != anOrder {
			t.Errorf("got %+v", got)
		}
	}
}

func TestAnEventWithNoDataIsNeverAnEmptyValue(t *testing.T) {
	type Ping struct{}
	for _, e := range []transport.Envelope{structured(""), structured(`,"data":null`), binary("ce-", "application/json", "")} {
		foreigntest.Deliver[Order](t, config, e).Dead(t, "has no data")
		foreigntest.Deliver[Ping](t, config, e, alias).Handled(t)
		foreigntest.Deliver[any](t, config, e).Handled(t)
		if got := foreigntest.DeliverRaw(t, config, e).Handled(t).Body; len(got) > 0 {
			t.Errorf("a raw handler got %q", got)
		}
	}
	foreigntest.Deliver[Order](t, config, structured(`,"dataref":"file:///orders/1"`)).Dead(t, "not fetched")
}

func TestWhatIsRefused(t *testing.T) {
	one := structured(`,"data":` + orderJSON)
	batch := transport.Envelope{Body: fmt.Appendf(nil, "[%s,%[1]s]", one.Body)}
	for _, c := range []struct {
		cause string
		e     transport.Envelope
	}{
		{"is a batch", labelled("application/cloudevents-batch+json", batch)},
		{"is a batch", labelled(structuredType, batch)},
		{"is a batch", batch},
		{"only JSON is read", labelled("application/cloudevents+avro", one)},
		{"cannot be read", transport.Envelope{ContentType: structuredType, Body: one.Body[:40]}},
		{`no "id"`, structured(`,"id":"","data":` + orderJSON)},
		{`no "source"`, with(binary("ce-", "", orderJSON), "ce-source", "")},
		{`specversion is "2.0"`, structured(`,"specversion":"2.0"`)},
		{"has both", structured(`,"data":1,"data_base64":"MQ=="`)},
		{"not base64", structured(`,"data_base64":"*"`)},
		{"no handler", structured(`,"type":"com.example.other","data":` + orderJSON)},
	} {
		foreigntest.Deliver[Order](t, config, c.e).Dead(t, c.cause)
	}
	letter := foreigntest.Deliver[Order](t, config, structured(`,"data":{"email":"a"}`)).Dead(t, "Order")
	if letter.ID != "/shop#1" || letter.Type != orderType {
		t.Errorf("the letter is %+v", letter)
	}
}

func TestOtherMessagesAreLeftAlone(t *testing.T) {
	e := transport.Envelope{ID: "x", Body: []byte(`{"id":"A-7","total":12,"type":"rush","source":"web","note":{"specversion":"1.0"}}`)}
	if m := foreigntest.Deliver[Order](t, config, e).Handled(t); m.Body != anOrder || m.ID != "x" {
		t.Errorf("got %+v", m)
	}
}

func TestWithoutTheResolver(t *testing.T) {
	type Envelope struct {
		ID   string
		Data Order
	}
	e := structured(`,"data":` + orderJSON)
	for _, e := range []transport.Envelope{e, labelled("", e), foreigntest.Gzipped(e)} {
		foreigntest.Deliver[Order](t, foreigntest.With(), e).Dead(t, "add cloudevents.Resolver")
		if got := foreigntest.Deliver[Envelope](t, foreigntest.With(), e).Handled(t).Body; got.Data != anOrder {
			t.Errorf("a struct for the whole event got %+v", got)
		}
	}
}

func TestARetryIsTheSameEvent(t *testing.T) {
	config := config
	config.MaxMessageSize = 4096
	// The larger sizes leave no room for a retry's headers, so the body moves to the store.
	for _, size := range []int{1, 3700, 3900} {
		data := fmt.Sprintf(`{"id":%q,"total":12}`, strings.Repeat("a", size))
		event := structured(`,"subject":"s","data":` + data)
		for _, e := range []transport.Envelope{event, labelled("", event), foreigntest.Gzipped(labelled("", event)), with(binary("ce_", "", data), "ce_subject", "s")} {
			bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
				var got []string
				ep := h.Endpoint(foreigntest.Queue, bus.EndpointConfig{})
				bus.Handle(ep, func(_ context.Context, m *bus.Message[Order]) error {
					got = append(got, fmt.Sprintln(m.ID, m.Headers["ce-subject"], len(m.Body.ID) == size, m.Anonymous))
					return errors.New("not yet")
				})
				foreigntest.Put(t, h, e)
				h.Settle()
				letters := h.DeadLetters()
				if !slices.Equal(got, slices.Repeat([]string{"/shop#1 s true false\n"}, 4)) || len(letters) != 1 || letters[0].Error != "not yet" {
					t.Errorf("with %d bytes and the headers %v: got %q, and the dead letters %+v", size, e.Headers, got, letters)
				}
			})
		}
	}
}

func TestASendThatCopiesAnEventsHeadersIsNoEvent(t *testing.T) {
	type Next struct{ N int }
	bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
		var got Next
		ep := h.Endpoint(foreigntest.Queue, bus.EndpointConfig{})
		bus.Handle(ep, func(_ context.Context, m *bus.Message[Next]) error { got = m.Body; return nil })
		bus.Handle(ep, func(ctx context.Context, m *bus.Message[Order]) error {
			_, err := h.Bus.Send(ctx, foreigntest.Queue, Next{1}, func(out *bus.Outgoing) { out.Headers = m.Headers })
			return err
		})
		foreigntest.Put(t, h, structured(`,"data":`+orderJSON))
		h.Settle()
		if got.N != 1 || len(h.DeadLetters()) > 0 {
			t.Errorf("got %+v, and the dead letters %+v", got, h.DeadLetters())
		}
	})
}
