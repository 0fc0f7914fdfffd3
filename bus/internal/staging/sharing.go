package staging

import (
	"context"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/queuetable"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// SQLite has one writer. A send that writes to the file on another connection
// would wait for the transaction that waits for the send. These functions find
// that out beforehand, from the tables that the file has.

// SharesStore reports whether a SQLite file is also a blob store.
func SharesStore(ctx context.Context, b *bus.Bus, db sqldb.Querier) (bool, error) {
	// A SQL store makes its tables on first use. Any other store may be down.
	brief, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = ledger.Of(b.DataBus()).Ping(brief)
	return hasComponent(ctx, db, "component GLOB '*blobs'")
}

// SharesQueues reports whether a SQLite file also has the bus's queues, once
// one has been declared.
func SharesQueues(ctx context.Context, b *bus.Bus, db sqldb.Querier) (bool, error) {
	if b.Transport().Caps().System != string(sqldb.SQLite) {
		return false, nil
	}
	return hasComponent(ctx, db, "component GLOB '*queue' AND component NOT GLOB '*"+queuetable.OutboxSuffix+"queue'")
}

func hasComponent(ctx context.Context, db sqldb.Querier, condition string) (found bool, err error) {
	err = db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM claimbus_schema WHERE "+condition+")").Scan(&found)
	return found, sqldb.Classify(ctx, err)
}
