package queuetest

import (
	"context"
	"encoding/base64"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

// Note is a message to send through a bus.
type Note struct{ Text string }

// Noise is a note of size bytes that compression barely shrinks.
func Noise(size int) Note {
	random := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	return Note{Text: base64.StdEncoding.EncodeToString(random)[:size]}
}

// Bus opens a bus over the transport until the test ends.
func (c *Client) Bus() *bus.Bus {
	c.T.Helper()
	b, err := bus.Open(c.Ctx, bus.Config{Transport: c.Transport, Store: memstore.New(), Logger: slog.New(slog.NewTextHandler(c.T.Output(), nil))})
	Must(c.T, err)
	c.T.Cleanup(func() { Must(c.T, b.Close()) })
	return b
}

// Serve runs an endpoint, which retries once and soon, until b closes.
func (c *Client) Serve(b *bus.Bus, queue transport.Address, handle func(context.Context, *bus.Message[Note]) error) {
	ep := b.Endpoint(queue.Name, bus.EndpointConfig{Backoff: []time.Duration{1500 * time.Millisecond}})
	bus.Handle(ep, handle)
	go func() { _ = ep.Run(c.Ctx) }() // a failure shows as messages that never come
}

// FailOnce fails each message's first attempt, and yields it from its second.
func (c *Client) FailOnce(b *bus.Bus, queue transport.Address) <-chan Note {
	retried := make(chan Note)
	c.Serve(b, queue, func(_ context.Context, m *bus.Message[Note]) error {
		if m.Attempt == 1 {
			return errors.New("the first attempt fails")
		}
		select {
		case retried <- m.Body:
		case <-c.Ctx.Done():
		}
		return nil
	})
	return retried
}

// Await receives from a channel, or ends the test.
func Await[T any](c *Client, values <-chan T) (value T) {
	c.T.Helper()
	select {
	case value = <-values:
	case <-c.Ctx.Done():
		c.T.Fatal("nothing came")
	}
	return value
}

// RoundTrips checks that a note of each size arrives whole, through a retry.
func (c *Client) RoundTrips(queue transport.Address, sizes ...int) {
	c.T.Helper()
	b := c.Bus()
	for _, size := range sizes {
		_, err := b.Send(c.Ctx, queue.Name, Noise(size))
		Must(c.T, err)
	}
	retried := c.FailOnce(b, queue)
	for missing := slices.Clone(sizes); len(missing) > 0; {
		got := Await(c, retried)
		if !slices.Contains(sizes, len(got.Text)) || got != Noise(len(got.Text)) {
			c.T.Fatalf("a note of %d bytes is not one that was sent", len(got.Text))
		}
		missing = slices.DeleteFunc(missing, func(size int) bool { return size == len(got.Text) })
	}
}

// RunOrdered runs an ordered endpoint that is expected to fail.
func (c *Client) RunOrdered(queue string, noDeclare bool) error {
	c.T.Helper()
	b, err := bus.Open(c.Ctx, bus.Config{Transport: c.Transport, Store: memstore.New(), NoDeclare: noDeclare})
	Must(c.T, err)
	defer func() { _ = b.Close() }()
	ep := b.Endpoint(queue, bus.EndpointConfig{Ordered: true})
	bus.Handle(ep, func(context.Context, *bus.Message[Note]) error { return nil })
	return ep.Run(c.Ctx)
}
