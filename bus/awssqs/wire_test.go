package awssqs

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"pgregory.net/rapid"

	"github.com/claimbus/claimbus/bus/transport"
)

func TestLayout(t *testing.T) {
	text := rapid.OneOf(
		rapid.StringMatching(`[a-z.-]{0,6}`), rapid.String(),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
		rapid.SampledFrom([]string{layoutAttribute, idAttribute, typeAttribute, sizeAttributes[0], "iUNMQlVT",
			`{"Type":"Notification","TopicArn":"t","Message":"inner"}`}))
	rapid.Check(t, func(t *rapid.T) {
		e := transport.Envelope{
			ID: text.Draw(t, "ID"), Type: text.Draw(t, "type"), ContentType: text.Draw(t, "content type"),
			Headers: rapid.MapOfN(text, text, 0, 25).Draw(t, "headers"), Body: []byte(text.Draw(t, "body")),
		}
		due := time.UnixMilli(4_000_000_000_000)
		m := encode(&e, due, rapid.Bool().Draw(t, "foreign"))
		used := len(m.body)
		for name, value := range m.attributes {
			used += len(name) + len(dataType(name, value)) + len(value)
		}
		if used > inlineSize(&e) || len(m.attributes) > maxAttributes {
			t.Fatalf("%d attributes and %d bytes, with a Size of %d", len(m.attributes), used, inlineSize(&e))
		}
		got, gotDue, err := decode("broker's", m)
		if err != nil || !gotDue.Equal(due) || got.ID != e.ID || got.Type != e.Type || got.ContentType != e.ContentType ||
			!maps.Equal(got.Headers, e.Headers) || !bytes.Equal(got.Body, e.Body) {
			t.Fatalf("got %q due %v, %v", got, gotDue, err)
		}
	})
}

func TestHidingIsNoDelivery(t *testing.T) {
	for _, c := range []struct {
		firstReceived, receives string
		early, redelivered      bool
	}{
		{"999", "1", true, false}, {"999", "2", false, false}, {"999", "3", false, true},
		{"1000", "1", false, false}, {"1000", "2", false, true},
	} {
		d, _, early := delivery(types.Message{
			MessageAttributes: map[string]types.MessageAttributeValue{layoutAttribute: {StringValue: new("v=1 due=1000")}},
			Attributes:        map[string]string{"ApproximateFirstReceiveTimestamp": c.firstReceived, "ApproximateReceiveCount": c.receives},
		})
		if early != c.early || d.Redelivered != c.redelivered {
			t.Errorf("%+v: early %v, redelivered %v", c, early, d.Redelivered)
		}
	}
}

func TestDecodeLambdaRecord(t *testing.T) {
	const event = `{"messageId":"m1","body":"{\"a\":1}","messageAttributes":{
		"claimbus-type":{"stringValue":"Scan","stringListValues":[],"binaryListValues":[],"dataType":"String"},
		"raw":{"binaryValue":"AP8=","dataType":"Binary"}}}`
	var record struct {
		MessageID, Body   string
		MessageAttributes map[string]Attribute
	}
	if err := json.Unmarshal([]byte(event), &record); err != nil {
		t.Fatal(err)
	}
	got, err := Decode(record.MessageID, record.Body, record.MessageAttributes)
	want := transport.Envelope{ID: "m1", Type: "Scan", Headers: map[string]string{"raw": "\x00\xff"}, Body: []byte(`{"a":1}`)}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestUnreadableLayoutsAreKept(t *testing.T) {
	for layout, newer := range map[string]bool{"v=2": true, "": false, "v=1 body=framed": false, "v=1 rest=iUNMQlVT": false} {
		got, err := Decode("m1", "body", map[string]Attribute{layoutAttribute: {StringValue: layout}})
		if err == nil || errors.Is(err, transport.ErrNewerFormat) != newer || string(got.Body) != "body" || got.Headers[layoutAttribute] != layout {
			t.Errorf("layout %q gave %q, %v", layout, got, err)
		}
	}
}

func TestEveryByteIsJudgedAtEveryPosition(t *testing.T) {
	for c := range 256 {
		for at := range 17 {
			body := []byte("                 ")
			body[at] = byte(c)
			if want := c >= ' ' && c < 0x80 || c == '\t' || c == '\n' || c == '\r'; isText(body) != want {
				t.Errorf("byte %#x at %d: text is %v", c, at, !want)
			}
		}
	}
}
