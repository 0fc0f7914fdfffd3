package pgxinbox_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox/pgxinbox"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox/pgxoutbox"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestOutboxAndInbox(t *testing.T) {
	ctx, b := t.Context(), st.Open(t, bus.Config{})
	pool, err := pgxpool.New(ctx, testsvc.Postgres(t).URL(t))
	st.Must(t, err)
	t.Cleanup(pool.Close)
	box, err := pgxoutbox.New(ctx, b, pool, pgxoutbox.Config{Poll: 20 * time.Millisecond})
	st.Must(t, err)
	in, err := pgxinbox.New(ctx, b, pool, pgxinbox.Config{Outbox: box, Isolation: pgx.Serializable})
	st.Must(t, err)
	expectRows := func(want int) {
		t.Helper()
		var n int
		st.Must(t, pool.QueryRow(ctx, "SELECT count(*) FROM claimbus_outbox_messages").Scan(&n))
		if n != want {
			t.Fatalf("the outbox has %d rows, want %d", n, want)
		}
	}

	failure := errors.New("not now")
	for _, result := range []error{failure, nil} {
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			st.Must(t, st.Sent(box.Send(ctx, tx, "orders", st.Large(1), bus.WithID("first"), bus.WithGroup("a"))))
			return result
		})
		if !errors.Is(err, result) {
			t.Fatal(err)
		}
	}
	expectRows(1)

	// Only the second try commits, and the third is a repeat.
	for _, result := range []error{failure, nil, nil} {
		err := in.Middleware(func(ctx context.Context, _ *bus.Incoming) error {
			_, err := pgxinbox.Tx(ctx).Exec(ctx, "SELECT 1")
			st.Must(t, errors.Join(err, st.Sent(b.Send(ctx, "orders", st.Order{}, bus.WithID("second")))))
			return result
		})(ctx, &bus.Incoming{Queue: "billing", ID: "1"})
		if !errors.Is(err, result) || errors.Is(err, bus.ErrUnavailable) {
			t.Fatal(err)
		}
	}
	expectRows(2)

	got := st.Receive(t, b, "orders")
	st.Background(t, box.Relay)
	got.Await(t, 2)
}
