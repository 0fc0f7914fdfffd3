package watermill_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus/janitor"
	claimcheck "github.com/claimbus/claimbus/databus/watermill"
)

// testRouter runs a service as the docs set it up, on a broker that takes 64 KiB.
func testRouter(t *testing.T, url string) {
	pub, sub := connect(t, url, "service")
	for _, topic := range []string{"in", "out", "poison"} {
		check(t, sub.(message.SubscribeInitializer).SubscribeInitialize(topic))
	}
	large := claimcheck.Decorators{Store: memstore.New(), Limit: limit, Logger: slog.New(slog.DiscardHandler)}
	largePub, largeSub := decorate(t, large, pub, sub)
	var err error
	large.PoisonQueue, err = middleware.PoisonQueue(largePub, "poison")
	check(t, err)

	router, err := message.NewRouter(message.RouterConfig{CloseTimeout: time.Minute}, nil)
	check(t, err)
	router.AddPublisherDecorators(large.Publisher)
	router.AddSubscriberDecorators(large.Subscriber)
	router.AddMiddleware(large.PoisonQueue)
	router.AddHandler("halve", "in", sub, "out", pub, func(m *message.Message) ([]*message.Message, error) {
		if m.UUID == "refused" {
			return nil, errors.New("the handler refuses it")
		}
		half := message.NewMessage("half of "+m.UUID, m.Payload[:len(m.Payload)/2])
		maps.Copy(half.Metadata, m.Metadata)
		return []*message.Message{half}, nil
	})

	payload := make([]byte, 5<<20)
	_, _ = rand.Read(payload)
	for _, uuid := range []string{"erased", "refused", "whole"} {
		check(t, largePub.Publish("in", message.NewMessage(uuid, payload)))
	}
	plan, err := janitor.PlanErase(t.Context(), large.Store, janitor.Selection{IDs: []string{"erased"}})
	check(t, err)
	check(t, large.Store.Delete(t.Context(), plan.Messages[0].Objects[0].Key))

	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(t.Context()) }()
	results, err := largeSub.Subscribe(t.Context(), "out")
	check(t, err)
	if m := take(t, results); m.UUID != "half of whole" || !bytes.Equal(m.Payload, payload[:len(payload)/2]) {
		t.Errorf("got %q with %d bytes", m.UUID, len(m.Payload))
	}

	poisoned, err := sub.Subscribe(t.Context(), "poison")
	check(t, err)
	var last *message.Message
	for _, reason := range []string{"blob not found", "the handler refuses it"} {
		last = take(t, poisoned)
		if !strings.Contains(last.Metadata[middleware.ReasonForPoisonedKey], reason) || last.Metadata[middleware.PoisonedTopicKey] != "in" {
			t.Errorf("want %q, and the poison queue has %q with %v", reason, last.UUID, last.Metadata)
		}
	}
	check(t, largePub.Publish("out", last.Copy()))
	if m := take(t, results); m.UUID != "refused" || !bytes.Equal(m.Payload, payload) {
		t.Errorf("from the poison queue, got %q with %d bytes", m.UUID, len(m.Payload))
	}

	check(t, router.Close())
	check(t, <-stopped)
	check(t, largeSub.Close())
}

func take(t *testing.T, messages <-chan *message.Message) *message.Message {
	t.Helper()
	select {
	case m := <-messages:
		m.Ack()
		return m
	case <-time.After(2 * time.Minute):
		t.Fatal("no message came")
		return nil
	}
}
