package bench

import (
	"context"
	"fmt"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/s3store"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/rabbitmq"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
)

var (
	ctx               = context.Background()
	claimbus          = contender{"claimbus", func(a *arena) client { return startClaimbus(a, nil) }}
	claimbusEncrypted = contender{"claimbus, encrypted", func(a *arena) client { return startClaimbus(a, encrypt.Generate()) }}
)

// startClaimbus uses the default settings.
func startClaimbus(a *arena, cipher codec.Cipher) client {
	b := must(bus.Open(ctx, bus.Config{
		TransportURL: a.brokerURL, MaxMessageSize: messageLimit, Cipher: cipher,
		StoreURL: fmt.Sprintf("s3://%s?region=us-east-1&endpoint=%s", a.bucket, a.endpoint),
	}))
	ep := b.Endpoint(a.queue, bus.EndpointConfig{})
	bus.Handle(ep, func(ctx context.Context, m *bus.Message[Document]) error {
		sum := payloadSum(&m.Body)
		if !m.Body.File.IsZero() {
			sum = streamSum(must(m.Body.File.Open(ctx)))
		}
		a.doWork(&m.Body)
		a.handled(&m.Body, sum)
		return nil
	})
	go func() { check(ep.Run(ctx)) }()

	var swept int64
	return client{
		send: func(d *Document) {
			if d.path != "" {
				d.File = databus.FromFile(d.path)
			}
			must(b.Send(ctx, a.queue, d))
		},
		sendAll: func(count int, next func(int) *Document) {
			pending := make([]*bus.Pending, count)
			for n := range pending {
				pending[n] = b.SendAsync(ctx, a.queue, next(n))
			}
			for _, p := range pending {
				must(p.Wait(ctx))
			}
		},
		tidy: func() {
			claimed := b.Stats().Claimed
			if claimed == swept {
				return
			}
			report := must(janitor.Sweep(ctx, b.Store(), janitor.Config{MaxAge: time.Hour, Now: time.Now().AddDate(0, 1, 0)}))
			if swept += report.Deleted.Blobs.Count; swept != claimed {
				panic(fmt.Sprintf("the janitor deleted %d blobs of %d", swept, claimed))
			}
		},
		close: func() { check(b.Close()) },
	}
}
