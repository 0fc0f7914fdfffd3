// Package storeurl registers the URL schemes of SQL stores.
package storeurl

import (
	"context"
	"database/sql"
	"errors"
	"net/url"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/sqlstore"
	"github.com/claimbus/claimbus/internal/urls"
)

// Register makes a scheme open a database, and a store that owns it.
func Register(scheme string, kind sqlstore.Dialect, openDB func(*url.URL, *urls.Params) (*sql.DB, error)) {
	blobstore.Register(scheme, func(_ context.Context, u *url.URL) (blobstore.Driver, error) {
		params := urls.ParamsOf(u)
		config := sqlstore.Config{TablePrefix: params.String("table_prefix", ""), Timeout: params.Duration("timeout", 0)}
		db, err := openDB(u, params)
		if err != nil {
			return nil, err
		}
		store, err := sqlstore.New(db, kind, config)
		if err != nil {
			return nil, errors.Join(err, db.Close())
		}
		return owner{store.Driver(), store, db}, nil
	})
}

type owner struct {
	blobstore.Driver
	blobstore.UploadAborter
	db *sql.DB
}

func (o owner) Close() error { return errors.Join(o.Driver.Close(), o.db.Close()) }
