package queuetable

import (
	"context"

	"github.com/claimbus/claimbus/bus/transport"
)

// Depth is [transport.Measurer.Depth]. A retry is a new row, so a hidden row that
// has been delivered is leased.
func (t *Table) Depth(ctx context.Context, queue string) (transport.Depth, error) {
	const count = "SELECT count(*) FROM @messages WHERE queue = $1 AND visible_at "
	now := t.dialect.now
	query := t.named(`SELECT (` + count + `<= ` + now + `),
		(` + count + `> ` + now + ` AND deliveries = 0),
		(` + count + `> ` + now + ` AND deliveries > 0)
		FROM @queues WHERE name = $1`)
	d := transport.Depth{Consumers: transport.Unknown}
	err := t.scan(ctx, query, []any{queue}, &d.Waiting, &d.Delayed, &d.InFlight)
	if err == nil && d.Waiting > 0 {
		d.Oldest, err = t.Oldest(ctx, queue)
	}
	return d, err
}

// QueueNames lists the queues that have been declared.
func (t *Table) QueueNames(ctx context.Context) ([]string, error) {
	return t.names(ctx, t.named("SELECT name FROM @queues ORDER BY name"))
}
