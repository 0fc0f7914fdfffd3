package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/databus"
)

// pair is work that is timed at one count, and at ten times that.
type pair struct {
	what, transport, store string
	count                  int
	run                    func(r *rig, count int) time.Duration
}

func pairs() []pair {
	small := sizedParcels(100)
	kibibytes := func(r *rig, count int) time.Duration { return r.send(sizedParcels(count<<10), 6) }
	properties := func(r *rig, count int) time.Duration { return r.send(wideParcels(count), 3) }
	items := func(r *rig, count int) time.Duration { return r.sendBatches(small, 1, count) }
	backlog := func(r *rig, count int) time.Duration { return r.drain(small, count) }
	letters := func(r *rig, count int) time.Duration { return r.replay(small, count) }
	blobs := func(r *rig, count int) time.Duration {
		return r.send(parcels(1, func(_ int, p *Parcel) {
			for n := range count {
				p.Files = append(p.Files, databus.FromBytes(noise(n, 8<<10)))
			}
		}), 1)
	}
	expired := func(r *rig, count int) time.Duration {
		r.limit = storeLimit
		r.fitAndRestore(parcels(1, func(n int, p *Parcel) { p.Data = noise(n, 2*storeLimit) }), count)
		_, wall := r.sweep()
		return wall
	}
	return []pair{
		{"KiB in a message", "memory", "memory", 1024, kibibytes},
		{"properties", "memory", "memory", 10_000, properties},
		{"Blobs in a message", "memory", "memory", 500, blobs},
		{"items in a batch", "memory", "memory", 2000, items},
		{"backlog", "memory", "memory", 5000, backlog},
		{"backlog", "RabbitMQ", "memory", 2000, backlog},
		{"backlog", "PostgreSQL", "memory", 2000, backlog},
		{"backlog", "SQLite", "memory", 2000, backlog},
		{"dead letters", "memory", "memory", 1000, letters},
		{"dead letters", "memory", "file", 200, letters},
		{"dead letters", "memory", "PostgreSQL", 200, letters},
		{"expired blobs", "memory", "file", 300, expired},
		{"expired blobs", "memory", "S3", 50, expired},
		{"expired blobs", "memory", "PostgreSQL", 300, expired},
		{"expired blobs", "memory", "SQLite", 300, expired},
	}
}

func scaling(b *testing.B, f *fleet) {
	results := newSheet("Ten times the work, which should take at most ten times as long",
		"Work", "Transport", "Store", "Count", "ms", "ms for ten times", "Ratio")
	defer results.print()
	for _, p := range pairs() {
		b.Run(strings.Join([]string{p.what, p.transport, p.store}, "-"), func(b *testing.B) {
			r := newRig(b, f.transport(b, p.transport), f.store(b, p.store), messageLimit)
			var once, tenfold samples
			for range *rounds {
				once = append(once, 1000*p.run(r, p.count).Seconds())
				tenfold = append(tenfold, 1000*p.run(r, 10*p.count).Seconds())
				r.sweep()
			}
			results.add(p.what, p.transport, p.store, fmt.Sprint(p.count), figure(once.median()), figure(tenfold.median()), ratios(tenfold, once).String())
		})
	}
}
