package sqlqueue_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// fill sends batches until one is refused, or limit messages are stored.
func (d *database) fill(tr transport.Transport, batch, size, limit int) (stored int) {
	d.Helper()
	msgs := outgoing(numbers(batch)...)
	for i := range msgs {
		msgs[i].Body = make([]byte, size)
	}
	for ; stored < limit; stored += batch {
		errs := make([]error, batch)
		tr.Send(d.ctx, jobs, msgs, errs)
		if err := errs[0]; err != nil {
			if !errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrOutcomeUnknown) || !strings.Contains(err.Error(), "disk is full") {
				d.Fatalf("a send to a full disk gave %v", err)
			}
			break
		}
	}
	return stored
}

// drain takes each message twice, because the second lease makes its row grow.
func (d *database) drain(tr transport.Transport, want int, meanwhile func() int) {
	d.Helper()
	r := d.receiver(tr)
	for want > 0 {
		ds, err := r.Receive(d.ctx, 256)
		d.must(err)
		byOp := map[transport.Op][]*transport.Delivery{}
		for _, delivery := range ds {
			op := transport.Release
			if delivery.Redelivered {
				op = transport.Ack
			}
			byOp[op] = append(byOp[op], delivery)
		}
		for op, ds := range byOp {
			d.must(d.settle(r, op, ds...)...)
		}
		want -= len(byOp[transport.Ack])
		want += meanwhile()
	}
	if left := d.count("SELECT count(*) FROM claimbus_messages"); left != 0 {
		d.Errorf("%d messages are left", left)
	}
}

func TestFullDisk(t *testing.T) {
	const diskSize, unlimited = 32 << 20, 1 << 30
	config := sqlqueue.Config{Lease: time.Hour}
	open := func(t *testing.T, dir string) *database {
		return newDatabase(t, "sqlite://"+filepath.Join(dir, "q.db"))
	}
	nothing := func() int { return 0 }

	for _, c := range []struct{ batch, size int }{{1, 900 << 10}, {5, 900 << 10}, {64, 9 << 10}} {
		t.Run(fmt.Sprint("ByBatchesOf", c.batch), func(t *testing.T) {
			d := open(t, testsvc.SmallDisk(t, diskSize))
			tr := d.declared(config)
			stored := d.fill(tr, c.batch, c.size, unlimited)
			if stored*c.size < diskSize/8 {
				t.Errorf("the disk took only %d bytes", stored*c.size)
			}
			// Senders go on trying for a while, one of them with more than the disk holds.
			tries := 3
			d.drain(tr, stored, func() int {
				if tries == 0 {
					return 0
				}
				tries--
				return d.fill(tr, 30, 900<<10, 1) + d.fill(tr, c.batch, c.size, unlimited)
			})
			if d.fill(tr, c.batch, c.size, 1) == 0 {
				t.Error("the empty queue takes no message")
			}
		})
	}
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("ByAnotherProgram/restart=", restart), func(t *testing.T) {
			dir := testsvc.SmallDisk(t, diskSize)
			d := open(t, dir)
			tr := d.declared(config)
			stored := d.fill(tr, 10, 20<<10, 200)
			if restart {
				d.must(tr.Close(), d.db.Close())
			}
			testsvc.FillDisk(t, dir)
			if restart {
				d = open(t, dir)
				tr = d.declared(config)
			}
			d.drain(tr, stored, nothing)
		})
	}
}
