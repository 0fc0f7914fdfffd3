package nservicebus_test

import (
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	"github.com/claimbus/claimbus/bus/nservicebus"
	"github.com/claimbus/claimbus/bus/transport"
)

func TestNewtonsoftsClaims(t *testing.T) {
	r := share(t)
	for _, wrapper := range []string{
		`{"Value":null,"Type":"System.Byte[], System.Private.CoreLib","Key":"K","HasValue":true}`,
		`{"$type":"NServiceBus.ClaimCheckProperty","value":"c3RhbGU=","key":"K","hasValue":true}`,
	} {
		e := transport.Envelope{Body: []byte(`{"Image":` + wrapper + `}`), Headers: headers{byKey: onShare}}
		if got := foreigntest.Deliver[Scan](t, foreigntest.With(r), e).Handled(t).Body; string(got.Image) != "hello" {
			t.Errorf("%s gave %+v", wrapper, got)
		}
	}
	theirs := headers{"NServiceBus.MessageId": "1"}
	for body, want := range map[string]string{
		`{"Image":{"Value":null,"Type":"System.Byte[]","Key":null,"HasValue":false}}`: `{"Image":null}`,
		`{"Setting":{"Key":"K","Value":"own","HasValue":true}}`:                       `{"Setting":{"Key":"K","Value":"own","HasValue":true}}`,
	} {
		if got, err := resolve(t, r, body, theirs, 1000); err != nil || got != want {
			t.Errorf("%s became %s, %v", body, got, err)
		}
	}
}

func TestDotNetValuesAndHeaders(t *testing.T) {
	type Scan struct {
		Taken  time.Time
		Note   string
		Took   time.Duration
		Stamps []time.Time // a claim
	}
	container := memstore.New()
	must(t, container.PutBytes(t.Context(), guid, []byte(`{"$type":"System.DateTime[]","$values":["2020-03-04T05:06:07"]}`)))
	e := transport.Envelope{
		Body: []byte(`{"Taken":"2020-03-04T05:06:07","Note":"2020-03-04T05:06:07","Took":"00:01:30","Stamps":null}`),
		Headers: headers{
			"NServiceBus.EnclosedMessageTypes": "Shop.ColorScan, Shop;Shop.Scan, Shop", "NServiceBus.DataBus.Shop.ColorScan.Stamps": guid,
			"NServiceBus.TimeSent": "2020-03-04 05:06:07:123456 Z", "NServiceBus.CorrelationId": "c-1", "NServiceBus.ReplyToAddress": "shop",
		},
	}
	for _, zone := range []*time.Location{nil, time.FixedZone("", 3600)} {
		taken := time.Date(2020, 3, 4, 5, 6, 7, 0, time.UTC)
		if zone != nil {
			taken = taken.Add(-time.Hour)
		}
		m := foreigntest.Deliver[Scan](t, foreigntest.With(nservicebus.Resolver{Container: container, TimeZone: zone}), e).Handled(t)
		if got := m.Body; !got.Taken.Equal(taken) || got.Note != "2020-03-04T05:06:07" || got.Took != 90*time.Second || !got.Stamps[0].Equal(taken) {
			t.Errorf("got %+v", got)
		}
		if m.Type != "Scan" || !m.Sent.Equal(time.Date(2020, 3, 4, 5, 6, 7, 123456000, time.UTC)) || m.CorrelationID != "c-1" || m.ReplyTo != "shop" {
			t.Errorf("got %+v", m)
		}
	}
}
