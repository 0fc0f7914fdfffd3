package spool_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox/spool"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

type fixture struct {
	t      *testing.T
	path   string
	broker *st.Broker
	config bus.Config
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	broker := st.NewBroker()
	return &fixture{t, filepath.Join(t.TempDir(), "spool.db"), broker, bus.Config{Transport: broker, Store: st.NewStore(t)}}
}

func (f *fixture) open(maxBytes int64) *bus.Bus {
	config := f.config
	config.Spool = spool.New(f.path, spool.Config{MaxBytes: maxBytes})
	return st.Open(f.t, config)
}

// receive runs an endpoint on a bus of its own.
func (f *fixture) receive(queue string, topics ...string) *st.Received {
	return st.Receive(f.t, st.Open(f.t, f.config), queue, topics...)
}

func (f *fixture) awaitRows(want int) {
	f.t.Helper()
	db := st.SQLite(f.t, f.path)
	st.Eventually(f.t, fmt.Sprint("the spool has ", want, " rows"), func() bool {
		return db.Number(f.t, "SELECT count(*) FROM claimbus_outbox_messages") == want
	})
}

func TestOutage(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	b, got, large := f.open(0), f.receive("orders", "placed"), st.Large(1)
	f.broker.Refuse(st.Down)
	st.Must(t, errors.Join(
		st.Sent(b.Send(ctx, "orders", large, bus.WithID("command"))),
		st.Sent(b.Publish(ctx, "placed", large, bus.WithID("event"))),
		st.Sent(b.SendBatch(ctx, "orders", []any{large}, bus.WithID("batch"))),
		b.Health(ctx),
	))
	f.awaitRows(3)
	f.broker.Refuse(nil)
	for _, id := range []string{"command", "event", "batch/1"} {
		if !bytes.Equal(got.Get(t, id).Body.Scan, large.Scan) {
			t.Errorf("%s changed", id)
		}
	}
	f.awaitRows(0)
}

func TestRefusalIsNotSpooled(t *testing.T) {
	f := newFixture(t)
	f.broker.Refuse(func(transport.Address, *transport.Outgoing) error { return transport.ErrDenied })
	if _, err := f.open(0).Send(t.Context(), "orders", st.Order{}); !errors.Is(err, bus.ErrDenied) {
		t.Errorf("got %v", err)
	}
	f.awaitRows(0)
}

func TestSilentBroker(t *testing.T) {
	f := newFixture(t)
	b, got := f.open(0), f.receive("orders")
	answer := make(chan struct{})
	f.broker.Refuse(func(transport.Address, *transport.Outgoing) error {
		<-answer
		return nil
	})
	for n := range 20 {
		if _, err := b.Send(t.Context(), "orders", st.Order{N: n}); err != nil {
			t.Error(err)
		}
	}
	close(answer)
	got.Await(t, 20)
}

func TestPausedSendsShareCommits(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	b, got := f.open(0), f.receive("orders")
	b.Pause()

	// While the file is locked, sends can only be pipelined if they wait in line.
	lock := st.SQLite(t, f.path).Open(t)
	pending := make([]*bus.Pending, 500)
	for n := range pending {
		pending[n] = b.SendAsync(ctx, "orders", st.Order{N: n})
	}
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	if _, err := pending[0].Wait(brief); !errors.Is(err, bus.ErrOutcomeUnknown) {
		t.Errorf("a send ended before it was on disk: %v", err)
	}
	st.Must(t, lock.Rollback())
	for _, p := range pending {
		st.Must(t, st.Sent(p.Wait(ctx)))
	}

	// A commit adds at least one page to the log.
	log, err := os.Stat(f.path + "-wal")
	if st.Must(t, err); log.Size() >= 500*4096 {
		t.Errorf("the log has %d bytes", log.Size())
	}
	if ids, _ := got.Count(); ids != 0 {
		t.Errorf("%d messages passed the pause", ids)
	}
	b.Resume()
	got.Await(t, 500)
}

func TestFull(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	b, got := f.open(3<<20), f.receive("orders")
	f.broker.Refuse(func(to transport.Address, _ *transport.Outgoing) error {
		if to.Name == "orders" {
			return transport.ErrUnavailable
		}
		return nil
	})
	order := st.Order{Scan: make([]byte, 30<<10)}
	_, _ = rand.Read(order.Scan)
	var err error
	taken := -1
	for ; err == nil && taken < 100; taken++ {
		_, err = b.Send(ctx, "orders", order)
	}
	if !errors.Is(err, spool.ErrFull) || !errors.Is(err, bus.ErrUnavailable) || !strings.Contains(err.Error(), "MaxBytes is 3145728") {
		t.Fatalf("got %v", err)
	}
	if taken < 60 || taken > 76 {
		t.Errorf("3 MiB took %d messages of 40 KiB", taken)
	}
	st.Must(t, st.Sent(b.Send(ctx, "working", order)))

	f.broker.Refuse(nil)
	got.Await(t, taken)
	f.awaitRows(0)
	b.Pause()
	st.Must(t, st.Sent(b.Send(ctx, "orders", order)))
}

func TestMarksGoWithTheLastUser(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	first := f.open(0)
	wantMarks := func(when string, want int) {
		t.Helper()
		if marks, err := ledger.Of(first.DataBus()).Marks(ctx, databus.Topic("placed")); err != nil || len(marks) != want {
			t.Errorf("%s, the marks are %v (%v)", when, marks, err)
		}
	}
	first.Pause()
	st.Must(t, st.Sent(first.Publish(ctx, "placed", st.Large(0))))
	st.Must(t, first.Close())
	wantMarks("with a row left", 1)

	second, third := f.open(0), f.open(0)
	f.awaitRows(0)
	st.Must(t, second.Close())
	wantMarks("with a user left", 1)
	st.Must(t, third.Close())
	wantMarks("at the end", 0)
}

func TestVersions(t *testing.T) {
	f := newFixture(t)
	dump, err := os.ReadFile("../testdata/sqlite-v1.sql")
	st.Must(t, err)
	db := st.SQLite(t, f.path)
	db.Do(t, string(dump))
	got := f.receive("Orders", "placed")
	b := f.open(0)
	got.Await(t, 2)
	st.Must(t, b.Close())

	db.Do(t, "UPDATE claimbus_schema SET version = 99")
	f.config.Spool = spool.New(f.path, spool.Config{})
	if _, err := bus.Open(t.Context(), f.config); !errors.Is(err, transport.ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func TestBadSettings(t *testing.T) {
	f := newFixture(t)
	f.config.Spool = spool.New(f.path, spool.Config{})
	st.Open(t, f.config)
	for want, s := range map[string]bus.Spool{
		"another bus":   f.config.Spool,
		"path is empty": spool.New("", spool.Config{}),
		"is a folder":   spool.New(t.TempDir(), spool.Config{}),
		"MaxBytes":      spool.New(f.path, spool.Config{MaxBytes: -1}),
	} {
		f.config.Spool = s
		if _, err := bus.Open(t.Context(), f.config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
