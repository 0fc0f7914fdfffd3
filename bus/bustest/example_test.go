package bustest_test

import (
	"context"
	"errors"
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
