package memqueue_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/bus/transport/transporttest"
)

var jobs = transport.Address{Name: "jobs"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, url string) transport.Transport {
	t.Helper()
	tr, err := transport.Open(t.Context(), url)
	must(t, err)
	return tr
}

func send(tr transport.Transport, id string, delay time.Duration) error {
	errs := make([]error, 1)
	tr.Send(context.Background(), jobs, []transport.Outgoing{{Envelope: transport.Envelope{ID: id}, Delay: delay}}, errs)
	return errs[0]
}

func receiver(t *testing.T, tr transport.Transport) transport.Receiver {
	t.Helper()
	must(t, tr.Declare(t.Context(), jobs.Name, nil))
	r, err := tr.OpenReceiver(t.Context(), jobs.Name, 0)
	must(t, err)
	return r
}

func TestSuite(t *testing.T) {
	for name, url := range map[string]string{"Default": "mem://", "Leases": "mem://suite?lease=2s&max_message_size=64KiB"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			transporttest.Run(t, func(t *testing.T) transport.Transport { return open(t, url) })
		})
	}
}

func TestDelaysAndLeasesAreExact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := memqueue.New(memqueue.Config{Lease: time.Minute})
		r, start := receiver(t, tr), time.Now()
		must(t, send(tr, "late", time.Hour))
		var ds []*transport.Delivery
		for _, want := range []time.Duration{time.Hour, time.Hour + time.Minute} {
			got, err := r.Receive(t.Context(), 1)
			if must(t, err); time.Since(start) != want {
				t.Errorf("delivered after %v, want %v", time.Since(start), want)
			}
			ds = append(ds, got...)
		}
		errs := make([]error, 2)
		if r.Settle(t.Context(), transport.Ack, ds, errs); !errors.Is(errs[0], transport.ErrLeaseLost) || errs[1] != nil {
			t.Errorf("acknowledging the stale and the fresh delivery gave %v", errs)
		}
	})
}

func TestReturnedMessagesKeepTheirOrder(t *testing.T) {
	tr := memqueue.New(memqueue.Config{})
	first := receiver(t, tr)
	for _, id := range strings.Split("abcdefgh", "") {
		must(t, send(tr, id, 0))
	}
	_, err := first.Receive(t.Context(), 5)
	must(t, errors.Join(err, first.Close()))
	ds, err := receiver(t, tr).Receive(t.Context(), 8)
	must(t, err)
	var got string
	for _, d := range ds {
		got += d.ID
	}
	if got != "abcdefgh" {
		t.Errorf("got %s", got)
	}
}

func TestCloseEndsReceiveAndLeavesANamedBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed, other := open(t, "mem://shared"), open(t, "mem://shared")
		defer other.Close()
		r := receiver(t, closed)
		must(t, send(closed, "kept", 0))
		_, err := r.Receive(t.Context(), 1)
		must(t, err)
		time.AfterFunc(time.Second, func() { closed.Close() })
		if _, err := r.Receive(t.Context(), 1); err == nil || send(closed, "late", 0) == nil {
			t.Error("a closed transport still works")
		}
		if n, err := other.Ready(t.Context(), jobs.Name); n != 1 || err != nil {
			t.Errorf("Ready = %d, %v", n, err)
		}
		must(t, other.(transport.Remover).Remove(t.Context(), jobs.Name))
	})
}

func TestURL(t *testing.T) {
	receiver(t, open(t, "mem://"))
	if err := send(open(t, "mem://"), "a", 0); !errors.Is(err, transport.ErrNoRoute) {
		t.Errorf("two mem:// brokers share a queue: %v", err)
	}
	small := open(t, "mem://?max_message_size=64")
	receiver(t, small)
	if err, ok := errors.AsType[*transport.TooLargeError](send(small, strings.Repeat("a", 64), 0)); !ok || err.Limit != 64 {
		t.Errorf("got %v, want a limit of 64", err)
	}
	if _, err := transport.Open(t.Context(), "mem://?size=1"); err == nil || !strings.Contains(err.Error(), `"size"`) {
		t.Errorf("got %v, want the unknown parameter named", err)
	}
}
