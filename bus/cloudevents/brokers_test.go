package cloudevents_test

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/awssqs"
	"github.com/claimbus/claimbus/bus/cloudevents"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	_ "github.com/claimbus/claimbus/bus/rabbitmq"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEventsThroughRabbitMQAndARetry(t *testing.T) {
	config := config
	config.TransportURL, config.StoreURL = testsvc.RabbitMQURL(t), "mem://"
	b, err := bus.Open(t.Context(), config)
	must(t, err)
	defer b.Close()
	queue := "cloudevents-" + time.Now().Format("150405.000000")
	ep := b.Endpoint(queue, bus.EndpointConfig{Backoff: []time.Duration{time.Millisecond}})
	retried := make(chan bus.Message[Order], 10)
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Order]) error {
		if m.Attempt == 1 {
			return errors.New("not yet")
		}
		retried <- *m
		return nil
	})
	must(t, ep.Declare(t.Context()))

	conn, err := amqp.Dial(config.TransportURL)
	must(t, err)
	defer conn.Close()
	channel, err := conn.Channel()
	must(t, err)
	sent := time.Date(2020, 3, 4, 5, 6, 7, 0, time.UTC)
	packed := foreigntest.Gzipped(structured(`,"id":"2","time":"2020-03-04T05:06:07Z","data":` + orderJSON))
	for _, p := range []amqp.Publishing{
		{ContentType: "application/json", Body: []byte(orderJSON), Headers: amqp.Table{
			"cloudEvents:specversion": "1.0", "cloudEvents:id": "1", "cloudEvents:source": []byte("/shop"), "cloudEvents:type": orderType, "cloudEvents:time": sent,
		}},
		{ContentType: structuredType, ContentEncoding: "gzip", Body: packed.Body},
	} {
		must(t, channel.PublishWithContext(t.Context(), "", queue, false, false, p))
	}

	stopped := make(chan error, 1)
	go func() { stopped <- ep.Run(t.Context()) }()
	awaited := map[string]bool{"/shop#1": true, "/shop#2": true}
	for len(awaited) > 0 {
		select {
		case m := <-retried:
			if !awaited[m.ID] || m.Body != anOrder || !m.Sent.Equal(sent) || m.Anonymous {
				t.Fatalf("got %+v", m)
			}
			delete(awaited, m.ID)
		case err := <-stopped:
			t.Fatal(err)
		case <-time.After(2 * time.Minute):
			t.Fatalf("%v never came", awaited)
		}
	}
}

// SQS has no content type, and SNS may wrap a message in its own JSON.
func TestEventsAsTheSQSDriverDecodesThem(t *testing.T) {
	event := string(structured(`,"data":` + orderJSON).Body)
	notification, err := json.Marshal(map[string]string{"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:000000000000:orders", "Message": event})
	must(t, err)
	attributes := map[string]awssqs.Attribute{}
	for name, value := range binary("ce-", "", "").Headers {
		attributes[name] = awssqs.Attribute{StringValue: value}
	}
	for body, attributes := range map[string]map[string]awssqs.Attribute{event: nil, string(notification): nil, orderJSON: attributes} {
		e, err := awssqs.Decode("SQS's ID", body, attributes)
		must(t, err)
		if m := foreigntest.Deliver[Order](t, config, e).Handled(t); m.Body != anOrder || m.ID != "/shop#1" {
			t.Errorf("%s gave %+v", body, m)
		}
	}
}

// offloaded stands for a transport that fetches a body, as SQS's does for an Extended Client.
type offloaded []byte

func (o offloaded) Resolve(context.Context, *transport.Envelope, int64) ([]byte, error) {
	return o, nil
}

func TestAnEventBehindAnotherResolversClaim(t *testing.T) {
	config := foreigntest.With(cloudevents.Resolver{}, offloaded(structured(`,"data":`+orderJSON).Body))
	e := transport.Envelope{ID: "the broker's", Type: "Pointer", Body: []byte(`"a pointer"`)}
	if m := foreigntest.Deliver[Order](t, config, e).Handled(t); m.Body != anOrder || m.ID != "/shop#1" {
		t.Errorf("got %+v", m)
	}
}
