package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
)

// ChargeCard goes to billing.
type ChargeCard struct {
	Order    int    `json:"order"`
	Cents    int    `json:"cents"`
	Currency string `json:"currency"`
}

// ShipOrder goes to shipping.
type ShipOrder struct {
	Order    int               `json:"order"`
	Carriers map[string]string `json:"carriers,omitzero"`
}

// ReadInvoice goes to invoices. Its scan is too large for the broker.
type ReadInvoice struct {
	Pages int          `json:"pages"`
	Scan  databus.Blob `json:"scan"`
}

// backlog is how many orders the shop starts with.
const backlog = 240

// runShop fails in four ways. A replay mends the first, an edit mends the second
// and the third, and the fourth dies again.
func runShop(ctx context.Context, b *bus.Bus) error {
	config := bus.EndpointConfig{Backoff: []time.Duration{200 * time.Millisecond, 400 * time.Millisecond}, Breaker: bus.BreakerConfig{Ratio: 1}}
	billing, shipping, invoices := b.Endpoint("billing", config), b.Endpoint("shipping", config), b.Endpoint("invoices", config)

	var gatewayIsBack atomic.Bool
	bus.Handle(billing, func(_ context.Context, m *bus.Message[ChargeCard]) error {
		switch {
		case m.Body.Order%3 == 0 && !gatewayIsBack.Load():
			return fmt.Errorf("charging order %d: the payment gateway timed out after 30s", m.Body.Order)
		case m.Body.Currency != "EUR":
			return bus.Permanent(fmt.Errorf("unknown currency %q", m.Body.Currency))
		}
		return nil
	})
	bus.Handle(shipping, func(_ context.Context, m *bus.Message[ShipOrder]) error {
		m.Body.Carriers["fallback"] = "post" // panics if the order has none
		return nil
	})
	bus.Handle(invoices, func(_ context.Context, m *bus.Message[ReadInvoice]) error {
		if m.Body.Pages > 4 {
			return errors.New("reading the scan: the PDF has no cross-reference table")
		}
		return nil
	})

	group, ctx := errgroup.WithContext(ctx)
	for _, endpoint := range []*bus.Endpoint{billing, shipping, invoices} {
		if err := endpoint.Declare(ctx); err != nil {
			return err
		}
		group.Go(func() error { return endpoint.Run(ctx) })
	}
	group.Go(func() error {
		if _, err := janitor.Sweep(ctx, b.Store(), janitor.Config{}); err != nil {
			return err
		}
		for n := 0; ; n++ {
			if n >= backlog {
				time.Sleep(time.Second)
			}
			if n == backlog+2 {
				gatewayIsBack.Store(true)
			}
			if err := placeOrder(ctx, b, n); err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

func placeOrder(ctx context.Context, b *bus.Bus, n int) error {
	order := 10400 + n
	charge := ChargeCard{Order: order, Cents: 990 + 350*(n%40), Currency: "EUR"}
	if n%21 == 0 {
		charge.Currency = "EURO"
	}
	ship := ShipOrder{Order: order}
	if n%37 != 0 {
		ship.Carriers = map[string]string{"preferred": "courier"}
	}
	messages := map[string]any{"billing": charge, "shipping": ship}
	if n < backlog && n%10 == 0 {
		messages["invoices"] = ReadInvoice{Pages: 1 + n/10%5, Scan: databus.FromReader(io.LimitReader(rand.Reader, 2<<20))}
	}
	if n < backlog && n%16 == 0 {
		messages["shiping"] = ship //nolint:misspell // a sender's typo, so nobody reads this queue
	}
	for queue, message := range messages {
		_, err := b.Send(ctx, queue, message, bus.WithID(fmt.Sprintf("%s-%d", queue, order)),
			bus.WithHeader("region", []string{"eu-west", "eu-north"}[n%2]),
			bus.WithHeader("traceparent", fmt.Sprintf("00-%s-00f067aa0ba902b7-01", databus.Digest(fmt.Append(nil, order)))))
		if err != nil {
			return err
		}
	}
	return nil
}

// inventHistory makes up a week for the charts, which a janitor would have recorded.
func inventHistory(ctx context.Context, system *ops.System) error {
	const week = 7 * 24
	for hour := range week {
		stored := int64((20 + 26*float64(hour)/week + 3*math.Sin(float64(hour)*math.Pi/12)) * (1 << 20))
		point := ops.Point{Time: time.Now().Add(time.Duration(hour-week) * time.Hour), DeadLetters: int64(hour % 48 / 10), StoredBytes: &stored}
		if hour > week-10 {
			point.DeadLetters = int64(10 * (hour - week + 10))
		}
		if err := system.Remember(ctx, point); err != nil {
			return err
		}
	}
	return nil
}
