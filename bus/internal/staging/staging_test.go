package staging

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/sqldb"
	"github.com/claimbus/claimbus/internal/sqldb/sqlitedb"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// leased returns a batch of n rows for the queue orders, whose IDs count from 0.
func leased(t *testing.T, n int) *batch {
	ctx := t.Context()
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://", Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	db, err := sqlitedb.OpenFile(filepath.Join(t.TempDir(), "app.db"))
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(b.Close(), db.Close())) })
	table, err := New(b, db, Config{Dialect: sqldb.SQLite, Lease: time.Hour})
	must(t, err)
	must(t, table.Prepare(ctx))
	for i := range n {
		m := bus.Staged{To: transport.Address{Name: "orders"}, Destination: databus.Queue("orders")}
		m.Envelope.ID = fmt.Sprint(i)
		row, err := table.NewRow(ctx, m)
		must(t, err)
		must(t, table.Insert(ctx, db, row))
	}
	reader := table.rows.Reader(string(databus.Queue("orders")))
	rows, err := reader.Take(ctx, n)
	must(t, err)
	return &batch{Table: table, reader: reader, leased: rows}
}

func TestSettle(t *testing.T) {
	down, refused := bus.ErrUnavailable, errors.New("refused")
	for name, c := range map[string]struct {
		errs  []error
		probe bool
		// The rows that are left, and those of them that keep their place at the front.
		left, front int
		trouble     error
	}{
		"all are sent":           {errs: []error{nil, nil}},
		"an outage":              {errs: []error{down, down}, left: 2, front: 2, trouble: down},
		"an unknown outcome":     {errs: []error{bus.ErrOutcomeUnknown}, left: 1, front: 1, trouble: bus.ErrOutcomeUnknown},
		"a stop":                 {errs: []error{context.Canceled}, left: 1, front: 1, trouble: context.Canceled},
		"one is refused":         {errs: []error{nil, refused}, left: 1},
		"all are refused":        {errs: []error{refused, refused}, left: 2},
		"one fails among others": {errs: []error{nil, down}, left: 1},
		"a probe fails":          {errs: []error{down}, probe: true, left: 1, trouble: down},
		"a probe is paused":      {errs: []error{bus.ErrPaused}, probe: true, left: 1, front: 1, trouble: bus.ErrPaused},
	} {
		t.Run(name, func(t *testing.T) {
			b := leased(t, len(c.errs))
			b.probe = c.probe
			began := time.Now()
			if err := b.settle(t.Context(), c.errs); !errors.Is(err, c.trouble) {
				t.Errorf("got %v, want %v", err, c.trouble)
			}
			b.reader.HandBack()
			var left, front int
			must(t, b.DB().Pool.QueryRow("SELECT count(*), count(*) FILTER (WHERE visible_at < $1) FROM claimbus_outbox_messages", began.UnixMilli()).Scan(&left, &front))
			if left != c.left || front != c.front {
				t.Errorf("%d rows are left and %d at the front, want %d and %d", left, front, c.left, c.front)
			}
		})
	}
}

func TestRowWithoutAnAddressIsNotForwarded(t *testing.T) {
	b := leased(t, 2)
	delete(b.leased[0].Headers, toHeader)
	if errs := b.forward(t.Context()); errs[0] == nil || ofDestination(errs[0]) || errs[1] != nil {
		t.Errorf("got %v", errs)
	}
}

func TestAddressSurvivesItsRow(t *testing.T) {
	table := leased(t, 1).Table
	for _, to := range []transport.Address{{Name: "topic a b "}, {Name: "queue", Topic: true}} {
		m := bus.Staged{To: to}
		m.Envelope.Headers = map[string]string{toHeader: "queue other"}
		row, err := table.NewRow(t.Context(), m)
		must(t, err)
		e, _, err := transport.Unframe(row.Frame)
		must(t, err)
		if got, err := addressOf(&e); got != to {
			t.Errorf("got %v, %v; want %v", got, err, to)
		}
	}
}

func TestChoose(t *testing.T) {
	now := time.Now()
	r := relay{serving: map[string]bool{"served": true}, resting: map[string]*destination{}}
	for queue, next := range map[string]time.Duration{"recent": -time.Second, "patient": -time.Minute, "failing": time.Hour, "gone": -2 * time.Hour} {
		r.resting[queue] = &destination{queue: queue, next: now.Add(next)}
	}
	for i := range maxDestinations - 3 {
		r.serving[fmt.Sprint(i)] = true
	}
	var chosen []string
	for _, d := range r.choose([]string{"served", "failing", "recent", "patient", "new"}) {
		chosen = append(chosen, d.queue)
	}
	if want := []string{"new", "patient"}; !slices.Equal(chosen, want) {
		t.Errorf("the two free turns went to %q, want %q", chosen, want)
	}
	if r.resting["gone"] != nil {
		t.Error("a destination that has been empty for hours is still remembered")
	}
}

func TestNextLimit(t *testing.T) {
	for _, c := range []struct{ limit, bytes, want int }{{16, 100, 64}, {128, 100, maxBatch}, {16, 500_000, 4}, {16, 8 << 20, 1}} {
		row := &transport.Delivery{}
		row.Body = make([]byte, c.bytes)
		if got := nextLimit(c.limit, []*transport.Delivery{row, row}); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
