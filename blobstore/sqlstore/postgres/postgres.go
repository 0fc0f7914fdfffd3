// Package postgres registers postgres://, a blob store in PostgreSQL tables.
package postgres

import (
	"github.com/claimbus/claimbus/blobstore/sqlstore"
	"github.com/claimbus/claimbus/blobstore/sqlstore/internal/storeurl"
	"github.com/claimbus/claimbus/internal/sqldb/postgresdb"
)

func init() { storeurl.Register("postgres", sqlstore.Postgres, postgresdb.Open) }
