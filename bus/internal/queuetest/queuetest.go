// Package queuetest drives a transport by hand, for the tests of what is
// particular to one cloud queue.
package queuetest

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// Client is a transport whose helpers end the test on an error.
type Client struct {
	transport.Transport
	T   *testing.T
	Ctx context.Context
}

// Open opens the transport at a URL until the test ends.
func Open(t *testing.T, url string) *Client {
	t.Helper()
	tr, err := transport.Open(t.Context(), url)
	Must(t, err)
	return Wrap(t, tr)
}

// Wrap closes tr when the test ends.
func Wrap(t *testing.T, tr transport.Transport) *Client {
	t.Cleanup(func() { Must(t, tr.Close()) })
	return &Client{Transport: tr, T: t, Ctx: Context(t)}
}

// Context has a deadline that only a hang reaches.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// Must ends the test on any error.
func Must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// WantError checks that err mentions text, and is of the given kinds and no other.
func WantError(t *testing.T, err error, text string, kinds ...error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one about %q", err, text)
		return
	}
	for _, kind := range append(kinds, transport.ErrDenied, transport.ErrUnavailable, transport.ErrNoRoute,
		transport.ErrOutcomeUnknown, transport.ErrTooLarge, transport.ErrLeaseLost) {
		if want := errors.Is(errors.Join(kinds...), kind); errors.Is(err, kind) != want {
			t.Errorf("%q matches %q: %v, want %v", err, kind, !want, want)
		}
	}
}

// Name is a new name that every service takes.
func Name() string { return "test-" + strings.ToLower(rand.Text()[:16]) }

// Message is a new message.
func Message(body string) transport.Outgoing {
	id := Name()
	return transport.Outgoing{Copy: id, Envelope: transport.Envelope{ID: id, Type: "Test", Headers: map[string]string{}, Body: []byte(body)}}
}

// Queue declares a queue.
func (c *Client) Queue(name string, topics ...string) transport.Address {
	c.T.Helper()
	Must(c.T, c.Declare(c.Ctx, name, topics))
	return transport.Address{Name: name}
}

// Try sends one batch, and returns each message's error.
func (c *Client) Try(to transport.Address, msgs ...transport.Outgoing) []error {
	errs := make([]error, len(msgs))
	c.Send(c.Ctx, to, msgs, errs)
	return errs
}

// Put sends one batch.
func (c *Client) Put(to transport.Address, msgs ...transport.Outgoing) {
	c.T.Helper()
	Must(c.T, c.Try(to, msgs...)...)
}

// Receiver is a receiver whose helpers end the test on an error.
type Receiver struct {
	transport.Receiver
	c *Client
}

// From opens a receiver until the test ends.
func (c *Client) From(queue transport.Address) Receiver {
	c.T.Helper()
	r, err := c.OpenReceiver(c.Ctx, queue.Name, 1)
	Must(c.T, err)
	c.T.Cleanup(func() { _ = r.Close() })
	return Receiver{Receiver: r, c: c}
}

// InOrderFrom is From for an ordered receiver.
func (c *Client) InOrderFrom(queue transport.Address) Receiver {
	c.T.Helper()
	r, err := c.Transport.(transport.Orderer).OpenOrderedReceiver(c.Ctx, queue.Name, 1)
	Must(c.T, err)
	c.T.Cleanup(func() { _ = r.Close() })
	return Receiver{Receiver: r, c: c}
}

// Next waits for one message.
func (r Receiver) Next() *transport.Delivery {
	r.c.T.Helper()
	ds, err := r.Receive(r.c.Ctx, 1)
	Must(r.c.T, err)
	return ds[0]
}

// Try settles one message.
func (r Receiver) Try(op transport.Op, d *transport.Delivery) error {
	errs := make([]error, 1)
	r.Settle(r.c.Ctx, op, []*transport.Delivery{d}, errs)
	return errs[0]
}

// Take waits for one message, and acknowledges it.
func (r Receiver) Take() *transport.Delivery {
	r.c.T.Helper()
	d := r.Next()
	Must(r.c.T, r.Try(transport.Ack, d))
	return d
}

// Together runs subtests at once, however few the cores, and waits for them.
func Together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}
