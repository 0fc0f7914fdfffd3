// Package postgres registers postgres:// and postgresql://, queues in
// PostgreSQL whose receivers are woken by LISTEN and NOTIFY.
package postgres

import (
	"database/sql"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/sqlqueue/internal/queueurl"
	"github.com/claimbus/claimbus/internal/sqldb/postgresdb"
)

func init() {
	queueurl.Register("postgres", postgresdb.Open, New)
	queueurl.Register("postgresql", postgresdb.Open, New)
}

// New returns a transport over db, which must use pgx's stdlib driver and which
// Close leaves open. Once it has a receiver, it listens on one more connection,
// outside db's pool.
func New(db *sql.DB, config sqlqueue.Config) (*sqlqueue.Transport, error) {
	if config.Listen == nil {
		config.Listen = postgresdb.Listen
	}
	return sqlqueue.New(db, sqlqueue.Postgres, config)
}
