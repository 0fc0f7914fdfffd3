package watermill_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
)

// feed is a subscriber whose messages a test supplies and watches.
type feed struct {
	messages    chan *message.Message
	initialized string
	onClose     func()
}

func (f *feed) Subscribe(context.Context, string) (<-chan *message.Message, error) {
	return f.messages, nil
}

func (f *feed) SubscribeInitialize(topic string) error {
	f.initialized = topic
	return nil
}

func (f *feed) Close() error {
	if f.onClose != nil {
		f.onClose()
	}
	close(f.messages)
	return nil
}

func (r *rig) feed(messages ...*message.Message) (*feed, message.Subscriber, <-chan *message.Message) {
	f := &feed{messages: make(chan *message.Message, 100)}
	for _, m := range messages {
		f.messages <- m
	}
	subscriber, err := r.Subscriber(f)
	check(r.t, err)
	out, err := subscriber.Subscribe(r.t.Context(), topic)
	check(r.t, err)
	return f, subscriber, out
}

func outcome(m *message.Message) string {
	select {
	case <-m.Acked():
		return "acked"
	case <-m.Nacked():
		return "nacked"
	default:
		return "unsettled"
	}
}

func wantOutcome(t *testing.T, m *message.Message, want string) {
	t.Helper()
	if got := outcome(m); got != want {
		t.Fatalf("message %q is %s, want %s", m.UUID, got, want)
	}
}

func TestOrderContextAndOutcomePassThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		r := newRig(t)
		var received []*message.Message
		for i := range 12 {
			m := r.fitted(message.NewMessage(fmt.Sprint(i), noise(i%3*limit)))
			m.SetContext(context.WithValue(t.Context(), key{}, i))
			received = append(received, m)
		}
		f, subscriber, messages := r.feed(received...)
		check(t, subscriber.(message.SubscribeInitializer).SubscribeInitialize("other"))
		if f.initialized != "other" {
			t.Error("SubscribeInitialize did not reach the driver")
		}
		for i, original := range received {
			m := next(t, messages)
			if m.Context().Value(key{}) != i || (m == original) != (i%3 == 0) || len(original.Payload) > limit {
				t.Fatalf("message %d came as %q, or the driver's own was changed", i, m.UUID)
			}
			synctest.Wait()
			wantOutcome(t, original, "unsettled")
			if i%2 == 0 {
				m.Ack()
			} else {
				m.Nack()
			}
			synctest.Wait()
			wantOutcome(t, original, outcome(m))
		}
		check(t, subscriber.Close())
	})
}

func TestAnAckJustBeforeCloseCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		claim := r.fitted(message.NewMessage("id", noise(limit)))
		f, subscriber, messages := r.feed(claim)
		f.onClose = func() { wantOutcome(t, claim, "acked") }
		take(t, messages)
		check(t, subscriber.Close())
	})
}

func TestCloseHandsBackWhatWasNotDelivered(t *testing.T) {
	for name, storeErr := range map[string]*error{"Unread": nil, "Outage": &blobstore.ErrUnavailable, "Missing": &blobstore.ErrNotFound} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				claim := r.fitted(message.NewMessage("large", noise(limit)))
				small := message.NewMessage("small", nil)
				r.store.err.Store(storeErr)
				_, subscriber, messages := r.feed(claim, small)
				time.Sleep(6 * time.Second)
				began := time.Now()
				check(t, subscriber.Close())
				if _, open := <-messages; open || time.Since(began) > 0 {
					t.Fatalf("after %v, the channel's being open is %v", time.Since(began), open)
				}
				wantOutcome(t, claim, "nacked")
				wantOutcome(t, small, "nacked")
			})
		})
	}
}

func TestAnOutageLosesNothingAndDoesNotSpin(t *testing.T) {
	for _, outage := range []error{blobstore.ErrUnavailable, blobstore.ErrDenied, errors.New("unheard of")} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			causes := r.poison()
			m := message.NewMessage("id", noise(limit))
			claim := r.fitted(m)
			r.store.err.Store(&outage)
			_, subscriber, messages := r.feed(claim)
			wantNothing(t, messages, time.Hour)
			wantOutcome(t, claim, "unsettled")
			if gets := r.store.gets.Load(); gets > 1800 || len(causes) > 0 || r.log.count(outage.Error()) == 0 {
				t.Fatalf("%v: %d reads in an hour, %d poisoned, %d logged", outage, gets, len(causes), r.log.count(outage.Error()))
			}
			r.store.err.Store(nil)
			wantSame(t, take(t, messages), m)
			check(t, subscriber.Close())
		})
	}
}

func TestAnOutageLetsGoOfWhatTheBrokerTookBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		claim := r.fitted(message.NewMessage("id", noise(limit)))
		lease, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		claim.SetContext(lease)
		r.store.err.Store(&blobstore.ErrUnavailable)
		_, subscriber, messages := r.feed(claim)
		wantNothing(t, messages, time.Minute)
		wantOutcome(t, claim, "nacked")
		check(t, subscriber.Close())
	})
}

func TestALostPayloadGoesToThePoisonQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		causes := r.poison()
		m := message.NewMessage("id", noise(limit))
		claim := r.fitted(m)
		check(t, r.Store.Delete(t.Context(), r.blobs()...))
		small := message.NewMessage("small", nil)
		_, subscriber, messages := r.feed(claim, small)
		wantSame(t, take(t, messages), small)
		if err := next(t, causes); !errors.Is(err, blobstore.ErrNotFound) {
			t.Fatal(err)
		}
		check(t, subscriber.Close())
		wantOutcome(t, claim, "acked")
		if poisoned := take(t, r.raw("poison")); !bytes.Equal(poisoned.Payload, claim.Payload) {
			t.Fatalf("the poison queue has %q", poisoned.Payload)
		}

		// A subscriber of the poison queue sends it there again, though slowly.
		wantNothing(t, r.subscribe("poison"), time.Minute)
		if len(causes) > 12 {
			t.Fatalf("it went round %d times in a minute", len(causes))
		}
	})
}

func TestALostPayloadStaysWithTheBrokerIfNothingTakesIt(t *testing.T) {
	refuse := func(h message.HandlerFunc) message.HandlerFunc { return h }
	for _, poisonQueue := range []message.HandlerMiddleware{nil, refuse} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			r.PoisonQueue = poisonQueue
			m := message.NewMessage("id", noise(limit))
			r.publish(topic, m)
			r.store.err.Store(&blobstore.ErrNotFound)
			messages := r.subscribe(topic)
			wantNothing(t, messages, time.Minute)
			if rounds := r.log.count("so it is nacked"); rounds < 2 || rounds > 12 {
				t.Fatalf("it went round %d times in a minute", rounds)
			}
			small := message.NewMessage("small", nil)
			r.publish(topic, small)
			wantSame(t, take(t, messages), small)
			r.store.err.Store(nil)
			wantSame(t, take(t, messages), m)
		})
	}
}

// forge writes a claim whose format header is right for its body.
func forge(id, format, body string) []byte {
	format = "1;digest=" + databus.Digest([]byte(body)) + ";" + format
	payload, _ := json.Marshal([]any{"claimbus-watermill/1", id, format, []byte(body)})
	return payload
}

func TestAForgedClaimReadsAndTakesNothing(t *testing.T) {
	const folder = "folder=topic.orders/2000-01-01-00_336h"
	secret := []byte("secret")
	stored := func(part string, size int) string {
		return fmt.Sprintf(`["claimbus/1",[{"path":"","kind":"body","size":%d,"digest":%q,"part":%q}],null]`, size, databus.Digest(secret), part)
	}
	digest := databus.Digest(secret)
	for name, c := range map[string]struct {
		payload []byte
		want    error
	}{
		"Part":        {forge("id", "size=6;layers=stored;"+folder, stored("/../../../secret", 6)), databus.ErrCorrupt},
		"Folder":      {forge("id", "size=6;layers=stored;folder=..", stored(digest, 6)), databus.ErrCorrupt},
		"ID":          {forge("../../../secret", "size=6;layers=stored;"+folder, stored(digest, 6)), blobstore.ErrNotFound},
		"StatedSize":  {forge("id", "size=1000000000;layers=stored;"+folder, stored(digest, 6)), databus.ErrTooLarge},
		"BlobSize":    {forge("id", "size=6;layers=stored;"+folder, stored(digest, 1<<30)), databus.ErrTooLarge},
		"Bomb":        {forge("id", "size=6;layers=zst:1000000000", "x"), databus.ErrTooLarge},
		"Cut":         {forge("id", "", "body")[:40], databus.ErrCorrupt},
		"NoFormat":    {[]byte(`["claimbus-watermill/1"]`), databus.ErrCorrupt},
		"NullParts":   {[]byte(`["claimbus-watermill/1",null,null,null]`), databus.ErrCorrupt},
		"NoVersion":   {[]byte(`["claimbus-watermill/"]`), databus.ErrCorrupt},
		"NewerFormat": {[]byte(`["claimbus-watermill/2",{}]`), databus.ErrNewerFormat},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newRig(t)
				r.MaxMemory = 1 << 20
				check(t, r.Store.PutBytes(t.Context(), "secret", secret))
				causes := r.poison()
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				check(t, r.broker.Publish(topic, message.NewMessage("id", c.payload)))
				wantNothing(t, r.subscribe(topic), time.Minute)
				runtime.ReadMemStats(&after)
				if err := next(t, causes); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
				if taken := after.TotalAlloc - before.TotalAlloc; taken > 16<<20 {
					t.Errorf("it took %d bytes", taken)
				}
			})
		})
	}
}

func TestAnAlteredBlobIsNotDelivered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		causes := r.poison()
		payload := noise(limit)
		r.publish(topic, message.NewMessage("id", payload))
		payload[9]++
		check(t, r.Store.PutBytes(t.Context(), r.blobs()[0], payload))
		wantNothing(t, r.subscribe(topic), time.Minute)
		if err := next(t, causes); !errors.Is(err, databus.ErrCorrupt) {
			t.Fatal(err)
		}
	})
}

// The fixture is also read with spaces, as a database's JSON column gives it back.
func TestVersion1ClaimsOpen(t *testing.T) {
	data, err := os.ReadFile("testdata/claims-v1.json")
	check(t, err)
	var fixture struct {
		Blobs  map[string][]byte
		Claims []struct {
			Claim   string
			Payload []byte
		}
	}
	check(t, json.Unmarshal(data, &fixture))
	if len(fixture.Claims) != 2 {
		t.Fatal("the fixture has a compressed claim and a stored one")
	}
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		for key, blob := range fixture.Blobs {
			check(t, r.Store.PutBytes(t.Context(), key, blob))
		}
		messages := r.subscribe(topic)
		for _, c := range fixture.Claims {
			for _, claim := range []string{c.Claim, strings.ReplaceAll(c.Claim, `","`, `", "`)} {
				check(t, r.broker.Publish(topic, message.NewMessage("id", []byte(claim))))
				wantSame(t, take(t, messages), message.NewMessage("id", c.Payload))
			}
		}
	})
}
