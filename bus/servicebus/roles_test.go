package servicebus_test

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
)

// testRoles runs each role of docs/drivers/servicebus.md with its rights and no more.
func testRoles(f *fixture) {
	store := memstore.New()
	open := func(role *fixture) *bus.Bus {
		b, err := bus.Open(f.Ctx, bus.Config{Transport: role.driver, Store: store, NoDeclare: true, Logger: slog.New(slog.NewTextHandler(f.T.Output(), nil))})
		Must(f.T, err)
		f.T.Cleanup(func() { Must(f.T, b.Close()) })
		return b
	}
	topic := newTopic()
	q := f.Queue(Name(), topic.Name)
	sender, endpoint := f.as("Send"), f.as("Send-Listen")

	sending := open(sender)
	_, sent := sending.Send(f.Ctx, q.Name, Noise(400<<10))
	_, delayed := sending.Send(f.Ctx, q.Name, Note{}, bus.WithDelay(time.Second))
	_, published := sending.Publish(f.Ctx, topic.Name, Noise(400<<10))
	Must(f.T, sent, delayed, published)

	handled := make(chan struct{}, 3)
	ep := open(endpoint).Endpoint(q.Name, bus.EndpointConfig{Topics: []string{topic.Name}, Backoff: []time.Duration{time.Second}})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Note]) error {
		if m.Attempt == 1 {
			return errors.New("a retry is a send")
		}
		handled <- struct{}{}
		return nil
	})
	go func() { _ = ep.Run(f.Ctx) }() // a failure shows as messages that never come
	for range cap(handled) {
		Await(f.Client, handled)
	}

	// Either may try to manage, and must do without.
	for _, role := range []*fixture{sender, endpoint} {
		calls := role.calls()
		if len(calls) == 0 {
			f.T.Errorf("%s made no call", role.rule.name)
		}
		for _, c := range calls {
			if !c.Allowed && c.Right != "Manage" {
				f.T.Errorf("%s was refused %+v", role.rule.name, c)
			}
		}
	}

	// These need no more than their own entities.
	Must(f.T, f.as("Manage~"+q.Name).Declare(f.Ctx, q.Name, nil))
	Must(f.T, f.as("Manage~"+topic.Name).driver.Unsubscribe(f.Ctx, q.Name, topic.Name))
}
