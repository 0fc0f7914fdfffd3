// Package sqlite registers sqlite://PATH, durable queues in a file that the
// processes of one machine can share.
package sqlite

import (
	"database/sql"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/sqlqueue/internal/queueurl"
	"github.com/claimbus/claimbus/internal/sqldb/sqlitedb"
)

func init() { queueurl.Register("sqlite", sqlitedb.Open, New) }

// New returns a transport over db, which Close leaves open. The database needs
// a busy timeout, and is as durable as its synchronous setting.
func New(db *sql.DB, config sqlqueue.Config) (*sqlqueue.Transport, error) {
	return sqlqueue.New(db, sqlqueue.SQLite, config)
}
