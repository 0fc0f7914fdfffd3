package sqlstore

import (
	"context"
	"database/sql"
	"iter"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/sqldb"
)

const pageSize = 1000

func (d *driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return d.ListPrefix(ctx, dir, "")
}

func (d *driver) ListPrefix(ctx context.Context, dir, prefix string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		folder := ""
		if dir != "" {
			folder = dir + "/"
		}
		end := folder + prefix + "\x7f" // follows all that a key may hold
		for from := folder + prefix; ; {
			// A page is read in full first, so the caller may use the store meanwhile.
			page, err := d.listPage(ctx, folder, from, end)
			if err != nil {
				yield(blobstore.Entry{}, err)
				return
			}
			for _, entry := range page {
				if !yield(entry, nil) {
					return
				}
				from = entry.Key + "!"
				if entry.IsDir {
					from = entry.Key + "0"
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

func (d *driver) listPage(ctx context.Context, folder, from, end string) (page []blobstore.Entry, err error) {
	scan := func(rows *sql.Rows) error {
		var key string
		var size, modified int64
		if err := rows.Scan(&key, &size, &modified); err != nil {
			return err
		}
		if name, _, deeper := strings.Cut(key[len(folder):], "/"); deeper {
			page = append(page, blobstore.Entry{Key: folder + name, IsDir: true})
		} else {
			page = append(page, blobstore.Entry{Key: key, Size: size, Modified: time.UnixMilli(modified)})
		}
		return nil
	}
	err = d.step(ctx, func(ctx context.Context) error {
		return d.db.Read(ctx, func(q sqldb.Querier) error {
			page = nil
			return sqldb.EachRow(ctx, q, d.queries.listPage, []any{from, end, len(folder), pageSize}, scan)
		})
	})
	return page, err
}
