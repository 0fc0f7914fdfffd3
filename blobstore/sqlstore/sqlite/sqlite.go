// Package sqlite registers sqlite://PATH, a blob store in a file that the
// processes of one machine can share, and that may also hold their queues.
package sqlite

import (
	"github.com/claimbus/claimbus/blobstore/sqlstore"
	"github.com/claimbus/claimbus/blobstore/sqlstore/internal/storeurl"
	"github.com/claimbus/claimbus/internal/sqldb/sqlitedb"
)

func init() { storeurl.Register("sqlite", sqlstore.SQLite, sqlitedb.Open) }
