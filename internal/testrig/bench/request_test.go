package bench

import (
	"context"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
)

// BenchmarkRequest sets a request and its reply beside a one-way message, from the
// call of Send to the start of the handler. One is under way at a time.
func BenchmarkRequest(b *testing.B) {
	f, count := newFleet(b), scaled(300)
	for _, broker := range []string{"RabbitMQ", "PostgreSQL"} {
		b.Run(broker, func(b *testing.B) {
			url, queue, entry := f.transportURL(b, broker), freshName(), Entry{Text: text(0, 900)}
			server, client, arrived := busAt(url), busAt(url), make(chan time.Time, 1)
			ep := server.Endpoint(queue, bus.EndpointConfig{})
			bus.Handle(ep, func(ctx context.Context, m *bus.Message[Entry]) error {
				if m.ReplyTo != "" {
					return m.Reply(ctx, m.Body)
				}
				arrived <- time.Now()
				return nil
			})
			defer runEndpoint(server, ep)()
			defer func() { check(client.Close()) }()

			oneWay := func() time.Time {
				must(client.Send(ctx, queue, entry))
				return <-arrived
			}
			request := func() time.Time {
				if must(bus.Request[Entry](ctx, client, queue, entry)) != entry {
					panic("the reply was changed")
				}
				return time.Now()
			}
			latencies(oneWay, 10) // these connect, and make the reply queue
			latencies(request, 10)
			var sent, answered, slowest, ratio samples
			for round := range *rounds {
				sent = append(sent, latencies(oneWay, count).median())
				requests := latencies(request, count)
				answered = append(answered, requests.median())
				slowest = append(slowest, requests.quantile(0.99))
				ratio = append(ratio, answered[round]/sent[round])
			}
			table(broker+", messages of 1 KiB", "One way, µs", "Request and reply, µs", "Its p99, µs", "Ratio")
			row(sent.String(), answered.String(), slowest.String(), ratio.String())
		})
	}
}

// latencies are in microseconds, until the time that each trip returns.
func latencies(trip func() time.Time, count int) (all samples) {
	for range count {
		began := time.Now()
		all = append(all, float64(trip().Sub(began).Microseconds()))
	}
	return all
}
