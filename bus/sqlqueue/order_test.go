package sqlqueue_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

func (d *database) orderedReceiver(tr *sqlqueue.Transport) transport.Receiver {
	d.Helper()
	d.must(tr.DeclareOrdered(d.ctx, jobs.Name, nil))
	r, err := tr.OpenOrderedReceiver(d.ctx, jobs.Name, 0)
	d.must(err)
	return r
}

// sendGrouped sends messages whose group is what comes before "-" in the ID.
func (d *database) sendGrouped(tr transport.Transport, sent time.Time, ids ...string) {
	d.Helper()
	for part := range slices.Chunk(ids, tr.Caps().MaxBatch) {
		msgs, errs := outgoing(part...), make([]error, len(part))
		for i := range msgs {
			msgs[i].Headers = wire.State{Sent: sent}.Apply(nil)
			if group, _, grouped := strings.Cut(msgs[i].ID, "-"); grouped {
				msgs[i].Headers[transport.GroupHeader] = group
			}
		}
		tr.Send(d.ctx, jobs, msgs, errs)
		d.must(errs...)
	}
}

func numbered(group string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(group, "-", i))
	}
	return ids
}

func (d *database) expectNothing(r transport.Receiver) {
	d.Helper()
	brief, cancel := context.WithTimeout(d.ctx, 300*time.Millisecond)
	defer cancel()
	if ds, _ := r.Receive(brief, 10); len(ds) > 0 {
		d.Fatalf("received %q", ds[0].ID)
	}
}

var longLease = sqlqueue.Config{Lease: time.Hour}

func testBlockedGroup(d *database) {
	const backlog = 2000
	tr, sent := d.declared(longLease), time.Now().Add(-time.Hour).Truncate(time.Second)
	r := d.orderedReceiver(tr)
	d.sendGrouped(tr, time.Now(), "stuck-first")
	first := d.expect(r, "stuck-first")
	d.sendGrouped(tr, sent, numbered("stuck", backlog)...)
	d.sendGrouped(tr, time.Now(), "free-0", "loose")
	d.must(d.settle(r, transport.Ack, d.expect(r, "free-0")...)...)
	d.must(d.settle(r, transport.Release, d.expect(r, "loose")...)...)
	d.must(d.settle(r, transport.Ack, d.expect(r, "loose")...)...)

	// What is held back counts, or its blobs would go.
	ready, err := tr.Ready(d.ctx, jobs.Name)
	oldest, oldestErr := tr.Oldest(d.ctx, jobs.Name)
	d.must(err, oldestErr)
	if ready < backlog || !oldest.Equal(sent) {
		d.Errorf("%d are ready since %v, want %d since %v", ready, oldest, backlog, sent)
	}

	// No later search reads the backlog: it would take these rows for loose ones.
	d.exec("CREATE TABLE frames AS SELECT id, frame FROM claimbus_messages")
	d.exec("UPDATE claimbus_messages SET frame = $1", []byte("damaged"))
	d.expectNothing(r)
	d.exec("UPDATE claimbus_messages SET frame = frames.frame FROM frames WHERE frames.id = claimbus_messages.id")

	d.must(d.settle(r, transport.Ack, first...)...)
	d.expect(r, numbered("stuck", 5)...)
	d.must(r.Close())
	// Nothing is stranded when the queue stops keeping order.
	d.expect(d.receiver(tr), numbered("stuck", 100)...)

	d.must(tr.Remove(d.ctx, jobs.Name))
	if n := d.count("SELECT count(*) FROM claimbus_lines"); n != 0 {
		d.Errorf("%d locks outlive their queue", n)
	}
}

func testGroupLock(d *database) {
	tr := d.declared(longLease)
	first, second := d.orderedReceiver(tr), d.orderedReceiver(tr)
	d.sendGrouped(tr, time.Now(), numbered("a", 4)...)
	stale := d.expect(first, "a-0", "a-1", "a-2")
	d.must(d.settle(first, transport.Ack, stale[0])...)
	d.must(d.settle(first, transport.Release, stale[2])...)
	d.must(d.settle(first, transport.Extend, stale[1])...)
	d.expectNothing(first)
	d.expectNothing(second)

	d.exec("UPDATE claimbus_lines SET free_at = 1") // the lease runs out
	held := d.expect(second, "a-1", "a-2")
	d.expectError(d.settle(first, transport.Extend, stale[1])[0], transport.ErrLeaseLost)
	d.must(first.Close())
	third := d.orderedReceiver(tr)
	d.expectNothing(third) // the first could not free the second's lock

	d.must(d.settle(second, transport.Ack, held...)...)
	d.must(d.settle(third, transport.Ack, d.expect(third, "a-3")...)...)
	d.sendGrouped(tr, time.Now(), "loose")
	d.expect(third, "loose")
	if n := d.count("SELECT count(*) FROM claimbus_lines"); n != 0 {
		d.Errorf("%d locks outlive their groups", n)
	}
}

// testCompetingForGroups has receivers share groups while those are being sent.
func testCompetingForGroups(d *database) {
	const groups, each = 7, 60
	ctx, done := context.WithCancel(d.ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer done()
	var mu sync.Mutex
	next, holders, left := map[string]int{}, map[string]int{}, groups*each
	for receiver := 1; receiver <= 4; receiver++ {
		r := d.orderedReceiver(d.declared(longLease))
		running.Go(func() {
			for round := 0; ctx.Err() == nil; round++ {
				ds, _ := r.Receive(ctx, 3*receiver)
				op := transport.Ack
				if round%4 == 3 {
					op = transport.Release
				}
				mu.Lock()
				for i, delivery := range ds {
					group, number, _ := strings.Cut(delivery.ID, "-")
					if holder := holders[group]; holder != 0 && holder != receiver {
						d.Errorf("two receivers hold group %s", group)
					}
					holders[group] = receiver
					if op == transport.Ack && number != strconv.Itoa(next[group]) {
						d.Errorf("got %s in place %d, want number %d", delivery.ID, i, next[group])
					}
					if op == transport.Ack {
						next[group]++
						left--
					}
				}
				mu.Unlock()
				time.Sleep(time.Millisecond)
				mu.Lock()
				for _, delivery := range ds {
					delete(holders, delivery.Headers[transport.GroupHeader])
				}
				if left == 0 {
					done()
				}
				mu.Unlock()
				if err := errors.Join(d.settle(r, op, ds...)...); err != nil {
					d.Error(err)
				}
			}
		})
	}
	sender := d.declared(longLease)
	for n := range each {
		var ids []string
		for group := range groups {
			ids = append(ids, fmt.Sprint(group, "-", n))
		}
		d.sendGrouped(sender, time.Now(), ids...)
	}
	running.Wait()
	if left != 0 {
		d.Errorf("%d messages did not come", left)
	}
}

func testOrderWithoutDDL(d *database) {
	owner := d.declared(sqlqueue.Config{})
	d.exec("REVOKE ALL ON SCHEMA public FROM PUBLIC")
	consumer := d.as("GRANT SELECT, INSERT, UPDATE, DELETE ON claimbus_messages TO @; GRANT INSERT ON claimbus_queues TO @")
	sender := d.as("GRANT INSERT ON claimbus_messages TO @")
	_, openErr := consumer.OpenOrderedReceiver(d.ctx, jobs.Name, 0)
	for _, err := range []error{openErr, consumer.DeclareOrdered(d.ctx, jobs.Name, nil)} {
		if !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "OrderSchema") {
			d.Errorf("got %v", err)
		}
	}

	d.exec(owner.OrderSchema()) // and no new grant
	d.sendGrouped(sender, time.Now(), "a-0")
	r := d.orderedReceiver(consumer)
	d.must(d.settle(r, transport.Ack, d.expect(r, "a-0")...)...)
	d.must(d.as("GRANT DELETE ON claimbus_queues, claimbus_subscriptions TO @; GRANT SELECT, DELETE ON claimbus_messages TO @").Remove(d.ctx, jobs.Name))
}

// testQuickConsumers has receivers that look ahead, and take more before they have
// settled what they hold, share a backlog. One stalls now and then, so that what
// it has seen of the queue is out of date.
func testQuickConsumers(d *database) {
	const groups, each = 150, 24
	sender := d.declared(longLease)
	var ids []string
	for n := range each {
		for group := range groups {
			ids = append(ids, fmt.Sprint(group, "-", n))
		}
		ids = append(ids, fmt.Sprint("loose", n))
	}
	d.sendGrouped(sender, time.Now(), ids...)

	ctx, done := context.WithCancel(d.ctx)
	defer done()
	var mu sync.Mutex
	next, holders, left := map[string]int{}, map[string]int{}, len(ids)
	batches := 0
	hold := func(ds []*transport.Delivery) transport.Op {
		mu.Lock()
		defer mu.Unlock()
		batches++
		op := transport.Ack
		if batches%11 == 0 {
			op = transport.Release
		}
		for _, delivery := range ds {
			group, number, grouped := strings.Cut(delivery.ID, "-")
			if holder := holders[group]; holder != 0 && holder != batches {
				d.Errorf("%s came while its group was held", delivery.ID)
			}
			holders[group] = batches
			if op == transport.Ack {
				if grouped && number != strconv.Itoa(next[group]) || !grouped && next[group] > 0 {
					d.Errorf("got %s after %d of its group", delivery.ID, next[group])
				}
				next[group]++
			}
		}
		return op
	}
	settle := func(r transport.Receiver, op transport.Op, ds []*transport.Delivery) {
		mu.Lock()
		for _, delivery := range ds {
			group, _, _ := strings.Cut(delivery.ID, "-")
			delete(holders, group)
		}
		mu.Unlock()
		if err := errors.Join(d.settle(r, op, ds...)...); err != nil {
			d.Error(err)
		}
		mu.Lock()
		defer mu.Unlock()
		if op == transport.Ack {
			left -= len(ds)
		}
		if left <= 0 {
			done()
		}
	}
	var running sync.WaitGroup
	for _, rest := range []time.Duration{0, 70 * time.Millisecond} {
		r := d.orderedReceiver(d.declared(longLease))
		running.Go(func() {
			for round := 1; ctx.Err() == nil; round++ {
				if ds, _ := r.Receive(ctx, 64); len(ds) > 0 {
					op := hold(ds)
					running.Go(func() { settle(r, op, ds) })
				}
				if round%3 == 0 {
					time.Sleep(rest)
				}
			}
		})
	}
	running.Wait()
	if rows := d.count("SELECT count(*) FROM claimbus_messages"); left != 0 || rows != 0 {
		d.Errorf("%d messages did not come, and %d are left", left, rows)
	}
}

func testGroupBehindLongHeaders(d *database) {
	tr := d.declared(longLease)
	r := d.orderedReceiver(tr)
	msgs, errs := outgoing("first", "second"), make([]error, 2)
	for i := range msgs {
		msgs[i].Headers = map[string]string{"a": strings.Repeat("x", 5000*i), transport.GroupHeader: "g"}
	}
	tr.Send(d.ctx, jobs, msgs, errs)
	d.must(errs...)
	first := d.expect(r, "first")
	d.expectNothing(r)
	d.must(d.settle(r, transport.Ack, first...)...)
	d.expect(r, "second")
}

func testOrderedTopology(d *database) {
	tr := d.declared(sqlqueue.Config{})
	_, err := tr.InspectOrder(d.ctx, jobs.Name)
	d.expectError(err, errors.ErrUnsupported)
	plan, err := tr.OrderedTopology(jobs.Name, nil)
	d.must(err)
	d.exec(plan[len(plan)-1].Settings["sql"])
	_, err = tr.InspectOrder(d.ctx, jobs.Name)
	d.must(err)
}

// testOvertakenConsumer has another receiver take what a quick one has seen ahead.
// On a machine too slow for any run to be quick, it proves less, and still passes.
func testOvertakenConsumer(d *database) {
	const groups, batch = 200, 32
	tr := d.declared(longLease)
	for _, fate := range []string{"held", "acknowledged", "released"} {
		quick, other := d.orderedReceiver(tr), d.orderedReceiver(tr)
		var ids []string
		for n := range 3 * groups {
			ids = append(ids, fmt.Sprint(n%groups, "-", n/groups))
		}
		d.sendGrouped(tr, time.Now(), ids...)
		next, left := map[string]int{}, len(ids)
		groupOf := func(delivery *transport.Delivery) string { return delivery.Headers[transport.GroupHeader] }
		receive := func(r transport.Receiver) []*transport.Delivery {
			ds, err := r.Receive(d.ctx, batch)
			d.must(err)
			return ds
		}
		acknowledge := func(r transport.Receiver, ds []*transport.Delivery) {
			for _, delivery := range ds {
				group := groupOf(delivery)
				if delivery.ID != fmt.Sprint(group, "-", next[group]) {
					d.Fatalf("%s: got %s after %d of its group", fate, delivery.ID, next[group])
				}
				next[group]++
				left--
			}
			d.must(d.settle(r, transport.Ack, ds...)...)
		}
		acknowledge(other, receive(other)) // so that both are quick, and plan the same runs
		for range 3 {
			acknowledge(quick, receive(quick))
		}
		taken := receive(other)
		switch fate {
		case "held":
			ds := receive(quick)
			for _, delivery := range ds {
				if slices.ContainsFunc(taken, func(held *transport.Delivery) bool { return groupOf(held) == groupOf(delivery) }) {
					d.Fatalf("%s came while its group was held", delivery.ID)
				}
			}
			acknowledge(quick, ds)
			acknowledge(other, taken)
		case "acknowledged":
			acknowledge(other, taken)
		case "released":
			d.must(d.settle(other, transport.Release, taken...)...)
		}
		for left > 0 { // a lock that was left behind would last an hour
			acknowledge(quick, receive(quick))
		}
		d.must(quick.Close(), other.Close())
	}
}
