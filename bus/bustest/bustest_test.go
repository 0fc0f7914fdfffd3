package bustest_test

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
	"github.com/claimbus/claimbus/databus"
)

var errDeclined = errors.New("declined")

func onOrder(h *bustest.Harness, queue string, fn func(context.Context, *bus.Message[Order]) error, topics ...string) *bus.Endpoint {
	ep := h.Endpoint(queue, bus.EndpointConfig{Topics: topics})
	bus.Handle(ep, fn)
	return ep
}

func accept(context.Context, *bus.Message[Order]) error { return nil }

func TestRetriesKeepTheirScheduleAndRepeatIDs(t *testing.T) {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		onOrder(h, "orders", func(ctx context.Context, m *bus.Message[Order]) error {
			_, err := h.Bus.Publish(ctx, "billed", Invoice{})
			switch m.Attempt {
			case 1:
				return errDeclined
			case 2:
				panic("oops")
			}
			return err
		})
		result := h.Send("orders", Order{})
		a := result.Attempts
		if !result.Handled() || len(a) != 3 || !errors.Is(a[0].Err, errDeclined) || a[1].Err.Error() != "panic: oops" || a[2].Number != 3 {
			t.Fatalf("got %+v", result)
		}
		if wait := a[2].Time.Sub(a[1].Time); wait < time.Minute || wait > 67*time.Second {
			t.Errorf("the second retry came after %v", wait)
		}
		if events := bustest.Published[Invoice](h, "billed"); len(events) != 3 || events[0].ID != events[2].ID {
			t.Errorf("published %v", events)
		}
		if sent := bustest.Sent[Order](h, "orders"); len(sent) != 1 {
			t.Errorf("retries count as sent: %v", sent)
		}
	})
}

func TestSendFollowsEventsAndDelaysToTheEnd(t *testing.T) {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		onOrder(h, "orders", func(ctx context.Context, m *bus.Message[Order]) error {
			_, err := h.Bus.Publish(ctx, "placed", m.Body, bus.WithDelay(48*time.Hour), bus.WithHeader("shop", "north"))
			return err
		})
		onOrder(h, "mail", accept, "placed")
		onOrder(h, "audit", func(context.Context, *bus.Message[Order]) error { return bus.Permanent(errDeclined) }, "placed")

		if result := h.Send("orders", Order{}); !result.Handled() || len(result.Attempts) != 1 || len(h.Attempts()) != 3 {
			t.Errorf("got %+v of %+v", result, h.Attempts())
		}
		if dead := h.DeadLetters(); len(dead) != 1 || dead[0].Queue != "audit" {
			t.Errorf("dead letters: %+v", dead)
		}
		events := bustest.Published[Order](h, "placed")
		if len(events) != 1 || events[0].Delay != 48*time.Hour || events[0].Headers["shop"] != "north" || len(bustest.Sent[Order](h, "mail")) > 0 {
			t.Errorf("published %+v", events)
		}
		if result := h.Publish("placed", Order{}); result.Handled() || len(result.Attempts) != 2 || len(result.DeadLetters) != 1 {
			t.Errorf("got %+v", result)
		}
	})
}

func TestSentIsWhatAReceiverWouldGet(t *testing.T) {
	type Scan struct{ Image databus.Blob }
	bustest.RunWith(t, bus.Config{TransportURL: "amqp://unused", MaxMessageSize: 2048}, func(t *testing.T, h *bustest.Harness) {
		image, reused := strings.Repeat("pixel", 10_000), &Invoice{Amount: 1}
		id, err := h.Bus.SendBatch(t.Context(), "out", []any{reused, Scan{databus.FromReader(strings.NewReader(image))}})
		reused.Amount = 2
		if _, again := h.Bus.Send(t.Context(), "out", reused); err != nil || again != nil {
			t.Fatal(err, again)
		}
		invoices := bustest.Sent[*Invoice](h, "out")
		if len(invoices) != 2 || invoices[0].ID != id+"/1" || invoices[0].Body.Amount != 1 || invoices[1].Body.Amount != 2 {
			t.Errorf("sent %+v", invoices)
		}
		r, err := bustest.Sent[Scan](h, "out")[0].Body.Image.Open(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		if got, err := io.ReadAll(r); err != nil || string(got) != image {
			t.Errorf("read %d bytes, %v", len(got), err)
		}
	})
}

func TestSettleWaitsOutSlowHandlersAndOutagesButNotAPause(t *testing.T) {
	bustest.Run(t, func(t *testing.T, h *bustest.Harness) {
		ep := onOrder(h, "orders", func(_ context.Context, m *bus.Message[Order]) error {
			if m.Body.Total < 0 {
				return bus.Unavailable(errDeclined)
			}
			time.Sleep(time.Hour)
			return nil
		})
		ep.Pause()
		if result := h.Send("orders", Order{}); result.Handled() || len(result.Attempts) > 0 {
			t.Errorf("while paused: %+v", result)
		}
		ep.Resume()
		if h.Settle(); len(h.Attempts()) != 1 {
			t.Errorf("after the pause: %+v", h.Attempts())
		}
		if dead := h.Send("orders", Order{Total: -1}).DeadLetters; len(dead) != 1 || dead[0].Reason != "unavailable" {
			t.Errorf("after a day's outage: %+v", dead)
		}
	})
}

var mistakes = map[string]func(*testing.T, *bustest.Harness){
	"no endpoint has the queue": func(_ *testing.T, h *bustest.Harness) { h.Send("typo", Order{}) },
	"it has no handler": func(_ *testing.T, h *bustest.Harness) {
		h.Endpoint("orders", bus.EndpointConfig{})
		h.Settle()
	},
	"still has messages after 90 days": func(_ *testing.T, h *bustest.Harness) {
		onOrder(h, "orders", func(ctx context.Context, m *bus.Message[Order]) error {
			_, err := h.Bus.Send(ctx, "orders", m.Body, bus.WithDelay(24*time.Hour))
			return err
		})
		h.Send("orders", Order{})
	},
}

// Each mistake runs in a process of its own, since it fails its test.
func TestMistakesFailTheTest(t *testing.T) {
	if mistake := mistakes[os.Getenv("BUSTEST_MISTAKE")]; mistake != nil {
		bustest.Run(t, mistake)
		return
	}
	for want := range mistakes {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), "BUSTEST_MISTAKE="+want)
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), want) || strings.Contains(string(out), "panic") {
			t.Errorf("want %q, got %v:\n%s", want, err, out)
		}
	}
}

func TestCompressionWorksInOneBubbleAfterAnother(t *testing.T) {
	for range 5 {
		bustest.RunWith(t, bus.Config{MaxMessageSize: 2048}, func(t *testing.T, h *bustest.Harness) {
			bus.HandleRaw(h.Endpoint("texts", bus.EndpointConfig{}), func(context.Context, *bus.Message[[]byte]) error { return nil })
			if result := h.Send("texts", strings.Repeat("word ", 10_000)); !result.Handled() || h.Bus.Stats().Compressed != 1 {
				t.Errorf("got %+v", result)
			}
		})
	}
}
