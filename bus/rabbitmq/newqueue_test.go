package rabbitmq

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

func TestAQueueIsNewOnlyOnceOnEachBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sightings
		connect := func(cluster string) {
			s.connected(&connection{client: &amqp.Connection{Properties: amqp.Table{"cluster_name": cluster}}})
		}
		wantWait := func(when string, want time.Duration) {
			t.Helper()
			if got := max(time.Until(s.saw(transport.Address{Name: "scans"})), 0); got != want {
				t.Errorf("%s: waits %v, want %v", when, got, want)
			}
		}
		connect("a")
		wantWait("at first", savingTime)
		time.Sleep(time.Second)
		wantWait("a second later", savingTime-time.Second)
		time.Sleep(24 * time.Hour)
		wantWait("a day later", 0)

		time.Sleep(100 * time.Millisecond)
		connect("a")
		wantWait("after a brief cut", 0)
		time.Sleep(5 * time.Second)
		connect("a")
		wantWait("after time for a new broker to start", savingTime)
		time.Sleep(savingTime)
		wantWait("once that is over", 0)
		connect("b")
		wantWait("on another broker", savingTime)
	})
}

func TestQueuesThatNeedNoWait(t *testing.T) {
	var careful sightings
	trusting := sightings{trustOthers: true}
	if !careful.saw(transport.Address{Name: "amq.gen-reply"}).IsZero() || !trusting.saw(transport.Address{Name: "scans"}).IsZero() {
		t.Error("a send would wait")
	}
}

func TestSightingsAreBounded(t *testing.T) {
	var s sightings
	for n := range 2 * mostSightings {
		s.saw(transport.Address{Name: strconv.Itoa(n)})
	}
	if len(s.first) > mostSightings {
		t.Errorf("%d addresses are kept", len(s.first))
	}
}
