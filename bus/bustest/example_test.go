package bustest_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
)

type (
	Order   struct{ Total int }
	Invoice struct{ Amount int }
)

// t stands for your test's own. TestExamples sets it, and runs each example.
var t *testing.T

func TestExamples(test *testing.T) {
	t = test
	Example()
	ExampleHarness_Send()
	ExampleHarness_Advance()
	ExampleRequest()
	ExampleRequest_fromAHandler()
	ExampleHarness_Settle()
}

// A handler, and what it sent.
func Example() {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		bus.Handle(h.Endpoint("orders", bus.EndpointConfig{}), func(ctx context.Context, m *bus.Message[Order]) error {
			_, err := h.Bus.Send(ctx, "billing", Invoice{Amount: m.Body.Total})
			return err
		})

		h.Send("orders", Order{Total: 42})

		if sent := bustest.Sent[Invoice](h, "billing"); len(sent) != 1 || sent[0].Body.Amount != 42 {
			t.Errorf("sent %v", sent)
		}
	})
}

// Four and a half minutes of retries end in a dead letter, in no real time.
func ExampleHarness_Send() {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		bus.Handle(h.Endpoint("orders", bus.EndpointConfig{}), func(context.Context, *bus.Message[Order]) error {
			return errors.New("card declined")
		})

		result := h.Send("orders", Order{})

		if len(result.Attempts) != 4 || len(result.DeadLetters) != 1 || result.DeadLetters[0].Error != "card declined" {
			t.Errorf("got %+v", result)
		}
	})
}

// Send on the bus itself to step through time.
func ExampleHarness_Advance() {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		bus.Handle(h.Endpoint("orders", bus.EndpointConfig{}), func(context.Context, *bus.Message[Order]) error { return nil })
		if _, err := h.Bus.Send(t.Context(), "orders", Order{}, bus.WithDelay(24*time.Hour)); err != nil {
			t.Fatal(err)
		}

		if h.Advance(23 * time.Hour); len(h.Attempts()) != 0 {
			t.Error("it was handled early")
		}
		if h.Advance(time.Hour); len(h.Attempts()) != 1 {
			t.Error("it was not handled when due")
		}
	})
}

// A request, and one that becomes a dead letter.
func ExampleRequest() {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		bus.Handle(h.Endpoint("billing", bus.EndpointConfig{}), func(ctx context.Context, m *bus.Message[Order]) error {
			if m.Body.Total == 0 {
				return errors.New("nothing to bill")
			}
			return m.Reply(ctx, Invoice{Amount: m.Body.Total})
		})

		invoice, err := bustest.Request[Invoice](h, "billing", Order{Total: 42})
		if err != nil || invoice.Amount != 42 {
			t.Errorf("got %v, %v", invoice, err)
		}

		_, err = bustest.Request[Invoice](h, "billing", Order{})
		if failure, ok := errors.AsType[*bus.NoReplyError](err); !ok || failure.Text != "nothing to bill" || len(h.DeadLetters()) != 1 {
			t.Errorf("got %v", err)
		}
	})
}

// An endpoint of the test's own stands in for the service that a handler asks.
func ExampleRequest_fromAHandler() {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		bus.Handle(h.Endpoint("billing", bus.EndpointConfig{}), func(ctx context.Context, m *bus.Message[Order]) error {
			return m.Reply(ctx, Invoice{Amount: 7})
		})
		bus.Handle(h.Endpoint("orders", bus.EndpointConfig{}), func(ctx context.Context, m *bus.Message[Order]) error {
			invoice, err := bus.Request[Invoice](ctx, h.Bus, "billing", m.Body)
			if err != nil {
				return err
			}
			_, err = h.Bus.Send(ctx, "mail", invoice)
			return err
		})

		h.Send("orders", Order{}, bus.WithCorrelationID("order-1"))

		if sent := bustest.Sent[Invoice](h, "mail"); len(sent) != 1 || sent[0].Body.Amount != 7 || sent[0].CorrelationID != "order-1" {
			t.Errorf("sent %v", sent)
		}
	})
}

// On an ordered endpoint, a retry holds up its own group and no other.
func ExampleHarness_Settle() {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		var handled []int
		bus.Handle(h.Endpoint("orders", bus.EndpointConfig{Ordered: true, Concurrency: 1}), func(_ context.Context, m *bus.Message[Order]) error {
			if m.Body.Total == 0 && m.Attempt < 3 {
				return errors.New("not yet")
			}
			handled = append(handled, m.Body.Total)
			return nil
		})
		for total, customer := range []string{"alice", "alice", "bob"} {
			if _, err := h.Bus.Send(t.Context(), "orders", Order{Total: total}, bus.WithGroup(customer)); err != nil {
				t.Fatal(err)
			}
		}

		h.Settle()

		if !slices.Equal(handled, []int{2, 0, 1}) {
			t.Errorf("handled %v", handled)
		}
	})
}
