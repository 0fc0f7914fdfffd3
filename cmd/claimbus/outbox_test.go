package main

import (
	"context"
	"database/sql"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func TestQueuesShowAnOutboxsBacklog(t *testing.T) {
	s := newSite(t)
	b := s.bus(bus.Config{})
	db, err := sql.Open("sqlite", s.path("shop.db")+"?_pragma=busy_timeout(60000)")
	s.must(err)
	defer db.Close()
	box, err := outbox.New(t.Context(), b, db, outbox.SQLite, outbox.Config{})
	s.must(err)
	tx, err := db.BeginTx(t.Context(), nil)
	s.must(err)
	_, err = box.Send(t.Context(), tx, "billing", order{})
	s.must(err)
	s.must(tx.Commit())

	b.Pause()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error)
	go func() { ended <- box.Relay(ctx) }()
	clitest.Eventually(t, "the relay's sign of life", func() bool {
		all, err := ops.Of(b).Queues(t.Context())
		return err == nil && len(all.Outboxes) == 1 && all.Outboxes[0].Waiting == 1
	})
	s.Run(0, "queues").Says("shop.db", "running")
	stop()
	s.must(<-ended)
}
