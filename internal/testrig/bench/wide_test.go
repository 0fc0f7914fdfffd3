package bench

import (
	"fmt"
	"testing"
	"time"

	"github.com/claimbus/claimbus/databus"
)

const (
	cellBudget = 100 * time.Millisecond
	batchItems = 10
	// storeLimit is so low that all but the smallest shapes need the store.
	storeLimit = 2 << 10
)

// shape is a column of the wide tables.
type shape struct {
	name    string
	parcels []Parcel
	senders int
}

func shapes(b *testing.B) []shape {
	file := databus.FromFile(mixedFile(b, 100<<20))
	return []shape{
		{"100 B", sizedParcels(100), 64},
		{"10 KiB", sizedParcels(10 << 10), 32},
		{"1 MiB", sizedParcels(1 << 20), 6},
		{"100 MiB Blob", parcels(1, func(_ int, p *Parcel) { p.Files = []databus.Blob{file} }), 1},
		{"10 properties", wideParcels(10), 32},
		{"10,000 properties", wideParcels(10_000), 3},
	}
}

// operation is a row of the wide tables. It returns how much it did, in what time.
type operation struct {
	name string
	run  func(r *rig, s shape) (count int, wall time.Duration)
}

func repeated(name string, run func(*rig, []Parcel, int) time.Duration) operation {
	return operation{name, func(r *rig, s shape) (int, time.Duration) {
		return fill(cellBudget, s.senders, func(count int) time.Duration { return run(r, s.parcels, count) })
	}}
}

var (
	sending    = repeated("Send", (*rig).send)
	publishing = repeated("Publish", (*rig).publish)
	replaying  = repeated("replay", (*rig).replay)
	fitting    = repeated("databus alone", (*rig).fitAndRestore)
	sweeping   = operation{"janitor, blobs", func(r *rig, _ shape) (int, time.Duration) { return r.sweep() }}
	batching   = operation{"SendBatch, items", func(r *rig, s shape) (int, time.Duration) {
		items := min(batchItems, 2*s.senders)
		batches, wall := fill(cellBudget, max(s.senders/items, 1), func(count int) time.Duration { return r.sendBatches(s.parcels, count, items) })
		return batches * items, wall
	}}
)

// survey adds a row for each operation.
func survey(into *sheet, driver string, r *rig, shapes []shape, operations ...operation) {
	rows := make([][]string, len(operations))
	for _, s := range shapes {
		r.senders = s.senders
		for i, op := range operations {
			cell := "–"
			if op.name != publishing.name || r.topic != "" {
				if count, wall := op.run(r, s); count > 0 {
					cell = figure(float64(count) / wall.Seconds())
				}
			}
			rows[i] = append(rows[i], cell)
		}
		r.sweep()
	}
	for i, op := range operations {
		into.add(append([]string{driver, op.name}, rows[i]...)...)
	}
}

// BenchmarkWide looks for slow corners: every operation on every driver, at
// every size. Its cells are one short run each, so they show only large gaps.
func BenchmarkWide(b *testing.B) {
	f, shapes, columns := newFleet(b), shapes(b), []string{"Driver", "Operation"}
	for _, s := range shapes {
		columns = append(columns, fmt.Sprintf("%s ×%d", s.name, s.senders))
	}
	const unit = "Messages a second until handled, with ×N senders"
	b.Run("transports", func(b *testing.B) {
		results := newSheet(unit+": each transport, with the memory store", columns...)
		defer results.print()
		for _, name := range transportNames {
			b.Run(name, func(b *testing.B) {
				r := newRig(b, f.transport(b, name), f.store(b, "memory"), messageLimit)
				survey(results, name, r, shapes, sending, publishing, batching, replaying)
			})
		}
	})
	b.Run("stores", func(b *testing.B) {
		results := newSheet(unit+": each store, with the memory transport and a 2 KiB limit", columns...)
		defer results.print()
		for _, name := range storeNames {
			b.Run(name, func(b *testing.B) {
				r := newRig(b, f.transport(b, "memory"), f.store(b, name), storeLimit)
				survey(results, name, r, shapes, sending, fitting, replaying, sweeping)
			})
		}
	})
	b.Run("scaling", func(b *testing.B) { scaling(b, f) })
	b.Run("commands", func(b *testing.B) { commands(b, f) })
}
