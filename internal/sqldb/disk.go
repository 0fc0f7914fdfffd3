package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"

	"github.com/claimbus/claimbus/internal/fault"
)

// SQLite needs room on the disk to delete a row. Every change goes to its log
// first, and the log is only reused once it has been copied into the database,
// which grows then. Two things keep that room:
//
//   - A write that adds data commits only if the disk can take the growth.
//   - A reserve file stands beside the database, for when something else fills
//     the disk. A write that finds the disk full deletes it.
const (
	reserveSuffix   = "-reserve"
	smallestReserve = 1 << 20
	// largestReserve is twice the log that SQLite lets build up with our page size.
	largestReserve = 32 << 20
	// pageCache is what a transaction may have yet to write to the log.
	pageCache = 2 << 20
)

// errNoRoom is worded as SQLite's own error is.
var errNoRoom = errors.New("database or disk is full")

// disk is where a SQLite database lies. Only the writer whose turn it is uses it.
type disk struct {
	located bool
	path    string // empty for a database in memory
	reserve int64  // the size that the reserve should have
}

func filePath(ctx context.Context, q Querier) (path string, err error) {
	err = q.QueryRowContext(ctx, "SELECT file FROM pragma_database_list WHERE name = 'main'").Scan(&path)
	return path, err
}

// write runs a transaction, and makes what room it can if the disk is full.
func (d *disk) write(ctx context.Context, conn *sql.Conn, transact func() error) (err error) {
	if !d.located {
		if d.path, err = filePath(ctx, conn); err != nil {
			return err
		}
		d.located = true
	}
	// Whether a checkpoint has helped shows in the next try.
	checkpoint := func(mode string) { _, _ = conn.ExecContext(ctx, "PRAGMA wal_checkpoint("+mode+")") }

	err = transact()
	if d.path == "" || !errors.Is(err, errNoRoom) && !Full(err) {
		return err
	}
	checkpoint("RESTART")
	if err = transact(); !Full(err) {
		return err
	}
	SpendReserve(d.path)
	checkpoint("RESTART")
	if err = transact(); !Full(err) {
		return err
	}
	// The transaction is too large for the disk, and its log has taken all of it.
	checkpoint("TRUNCATE")
	_ = d.fillReserve()
	return err
}

// checkRoom refuses an open transaction if the disk could not take its growth.
func (d *disk) checkRoom(ctx context.Context, tx Querier) error {
	if d.path == "" {
		return nil
	}
	var pages, pageSize int64
	err := errors.Join(
		tx.QueryRowContext(ctx, "PRAGMA page_count").Scan(&pages),
		tx.QueryRowContext(ctx, "PRAGMA page_size").Scan(&pageSize))
	if err != nil {
		return err
	}
	size := pages * pageSize
	d.reserve = min(2*size/smallestReserve*smallestReserve+smallestReserve, largestReserve)
	growth := size - fileSize(d.path)
	missing := max(d.reserve-fileSize(d.path+reserveSuffix), 0)
	if growth <= 0 && missing == 0 {
		return nil
	}
	free := freeBytes(d.path)
	switch {
	case free >= max(growth, 0)+missing+pageCache:
		_ = d.fillReserve() // a folder in which we may not create files is no reason to fail
	case growth > 0:
		return fmt.Errorf("%w: %w: the %d bytes left beside %s are kept so that rows can still be deleted", fault.ErrUnavailable, errNoRoom, free, d.path)
	}
	return nil
}

func (d *disk) fillReserve() error {
	missing := max(d.reserve, smallestReserve) - fileSize(d.path+reserveSuffix)
	if missing <= 0 {
		return nil
	}
	database, err := os.Stat(d.path)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(d.path+reserveSuffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND, database.Mode().Perm())
	if err != nil {
		return err
	}
	// Zeros would take no room on a file system that compresses.
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), missing)
	return errors.Join(err, file.Close())
}

// SpendReserve frees the room that was kept beside a SQLite file, and reports
// whether there was any.
func SpendReserve(path string) bool { return os.Remove(path+reserveSuffix) == nil }

func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
