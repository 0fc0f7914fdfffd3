package sqlqueue_test

import (
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

var news = transport.Address{Name: "news", Topic: true}

func (d *database) expectSubscribers(tr transport.SubscriberLister, want ...string) {
	d.Helper()
	if got, err := tr.Subscribers(d.ctx, news.Name); err != nil || !slices.Equal(got, want) {
		d.Errorf("the subscribers are %q, %v; want %q", got, err, want)
	}
}

func testSubscriptions(d *database) {
	tr := d.transport(sqlqueue.Config{})
	d.must(tr.Declare(d.ctx, jobs.Name, []string{news.Name, "sport"}), tr.Declare(d.ctx, "audit", []string{news.Name}))
	d.expectSubscribers(tr, "audit", jobs.Name)
	d.must(d.send(tr, news, "before"))

	d.must(tr.Unsubscribe(d.ctx, jobs.Name, news.Name), tr.Unsubscribe(d.ctx, jobs.Name, news.Name))
	d.expectSubscribers(tr, "audit")
	d.must(d.send(tr, news, "after"), d.send(tr, transport.Address{Name: "sport", Topic: true}, "other topic"))
	d.expect(d.receiver(tr), "before", "other topic")

	d.must(tr.Unsubscribe(d.ctx, "audit", news.Name))
	d.expectError(d.send(tr, news, "unheard"), transport.ErrNoSubscriber)
}

func testOldest(d *database) {
	tr := d.declared(sqlqueue.Config{Lease: time.Hour})
	r := d.receiver(tr)
	send := func(id string, state wire.State, delay time.Duration) {
		errs := make([]error, 1)
		tr.Send(d.ctx, jobs, []transport.Outgoing{{Envelope: transport.Envelope{ID: id, Headers: state.Apply(nil)}, Delay: delay}}, errs)
		d.must(errs...)
	}
	expect := func(when string, from, to time.Time) {
		d.Helper()
		got, err := tr.Oldest(d.ctx, jobs.Name)
		if err != nil || got.Before(from.Add(-time.Millisecond)) || got.After(to.Add(time.Millisecond)) {
			d.Errorf("%s: Oldest = %v, %v; want from %v to %v", when, got, err, from, to)
		}
	}
	began, later := time.Now(), time.Now().Add(time.Hour)
	lastWeek, yesterday := began.AddDate(0, 0, -7), began.AddDate(0, 0, -1)
	send("delayed", wire.State{Sent: lastWeek}, 24*time.Hour)
	expect("with a delayed message alone", began, later)

	send("retry", wire.State{Sent: lastWeek, Due: yesterday}, 0)
	sent := time.Now()
	time.Sleep(5 * time.Millisecond)
	expect("with a ready message", began, sent)
	held := d.expect(r, "retry")
	expect("with a leased message", yesterday, yesterday)
	d.must(d.settle(r, transport.Release, held...)...)
	expect("with a released message", yesterday, yesterday)
	d.must(d.settle(r, transport.Ack, d.expect(r, "retry")...)...)
	expect("once it is handled", sent, later)

	send("undated", wire.State{}, 0)
	d.expect(r, "undated")
	expect("with a leased message of unknown age", time.Time{}, time.Time{})

	_, err := tr.Oldest(d.ctx, "missing")
	d.expectError(err, transport.ErrNoRoute)
}
