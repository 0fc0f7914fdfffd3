// Package queueurl registers the URL schemes of SQL queues.
package queueurl

import (
	"context"
	"database/sql"
	"errors"
	"net/url"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/urls"
)

// Register makes a scheme open a database, and a transport that owns it.
func Register(
	scheme string,
	openDB func(*url.URL, *urls.Params) (*sql.DB, error),
	newTransport func(*sql.DB, sqlqueue.Config) (*sqlqueue.Transport, error),
) {
	transport.Register(scheme, func(_ context.Context, u *url.URL) (transport.Transport, error) {
		params := urls.ParamsOf(u)
		config := sqlqueue.Config{
			MaxMessageSize: params.Bytes("max_message_size", 0),
			Lease:          params.Duration("lease", 0),
			TablePrefix:    params.String("table_prefix", ""),
		}
		db, err := openDB(u, params)
		if err != nil {
			return nil, err
		}
		t, err := newTransport(db, config)
		if err != nil {
			return nil, errors.Join(err, db.Close())
		}
		return owner{t, db}, nil
	})
}

type owner struct {
	*sqlqueue.Transport
	db *sql.DB
}

func (o owner) Close() error { return errors.Join(o.Transport.Close(), o.db.Close()) }
