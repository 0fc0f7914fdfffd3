package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"time"
)

// SQLite needs room on the disk to delete a row. Every change goes to its log
// first. The log is reused only after a checkpoint has copied it into the
// database, and only then does the database grow. If the disk has no room for
// that growth, nothing can ever be written again.
//
// So a reserve file stands beside the database. No transaction commits unless
// the reserve covers the growth that is still to come. One that adds data must
// also leave a cushion on top, for the log of those that delete. A write that
// finds the disk full takes its room from the reserve.
const (
	reserveSuffix = "-reserve"
	mebibyte      = 1 << 20
	// largestCushion lets a row of a few MiB be written anew.
	largestCushion = 8 * mebibyte
	// smallWrite of the cushion is open to any write: enough to
	// replace a small row, such as the mark that lets the janitor delete.
	smallWrite = 256 << 10
	// usualReserve is more than is needed unless a transaction is very large.
	usualReserve = 32 * mebibyte
	// restoreAfter is the pause between tries to rebuild a cushion that was used.
	restoreAfter = 10 * time.Second
)

// errNoRoom is worded as SQLite's own error is.
var errNoRoom = errors.New("database or disk is full")

// disk is where a SQLite database lies. Only the writer whose turn it is uses it.
type disk struct {
	located  bool
	path     string // empty for a database in memory
	pageSize int64
	size     int64     // of the database with its log applied, when last seen
	fullAt   time.Time // when the disk was last found full
}

func filePath(ctx context.Context, q Querier) (path string, err error) {
	err = q.QueryRowContext(ctx, "SELECT file FROM pragma_database_list WHERE name = 'main'").Scan(&path)
	return path, err
}

func (d *disk) locate(ctx context.Context, conn *sql.Conn) (err error) {
	if d.located {
		return nil
	}
	d.path, err = filePath(ctx, conn)
	if err != nil {
		return err
	}
	err = conn.QueryRowContext(ctx, "PRAGMA page_size").Scan(&d.pageSize)
	d.located = err == nil
	return err
}

// write runs a transaction, and makes what room it can if the disk is full.
func (d *disk) write(ctx context.Context, conn *sql.Conn, adding bool, transact func() error) error {
	if err := d.locate(ctx, conn); err != nil {
		return err
	}
	if err := transact(); !Full(err) || d.path == "" {
		return err
	}
	d.fullAt = time.Now()
	// Whether a checkpoint has helped shows in the next try.
	checkpoint := func(mode string) { _, _ = conn.ExecContext(ctx, "PRAGMA wal_checkpoint("+mode+")") }

	checkpoint("RESTART")
	if err := transact(); !Full(err) {
		return err
	}
	var keep int64
	if adding {
		// It can succeed only by reusing free pages, so it needs no more log than that.
		var free int64
		_ = conn.QueryRowContext(ctx, "PRAGMA freelist_count").Scan(&free)
		keep = max(d.cushion()-free*d.pageSize-smallWrite, 0)
	}
	shrinkReserve(d.path, keep)
	checkpoint("RESTART")
	err := transact()
	if Full(err) {
		// The transaction is too large, and its log may have taken all the room.
		checkpoint("TRUNCATE")
		_ = d.growReserve(d.cushion())
	}
	return err
}

// cushion is small for a small database.
func (d *disk) cushion() int64 {
	return min(roundUp(3*max(d.size, fileSize(d.path), 1)), largestCushion)
}

// roundUp keeps the reserve from changing with every transaction.
func roundUp(bytes int64) int64 { return (bytes + mebibyte - 1) / mebibyte * mebibyte }

// reserveRoom is the last step of a transaction, and fails if it may not commit.
func (d *disk) reserveRoom(ctx context.Context, tx Querier, adding bool) error {
	if d.path == "" {
		return nil
	}
	var pages int64
	if err := tx.QueryRowContext(ctx, "PRAGMA page_count").Scan(&pages); err != nil {
		return err
	}
	d.size = pages * d.pageSize
	growth := d.size - fileSize(d.path)
	switch {
	case growth > 0 && adding:
		return d.growReserve(roundUp(growth) + d.cushion())
	case growth > 0:
		return d.growReserve(growth)
	case adding && time.Since(d.fullAt) > restoreAfter:
		shrinkReserve(d.path, usualReserve)
		if d.growReserve(d.cushion()) != nil {
			d.fullAt = time.Now() // this transaction needs no growth, and can go on
		}
	}
	return nil
}

// growReserve keeps as much as it gets, also when it fails.
func (d *disk) growReserve(size int64) error {
	missing := size - fileSize(d.path+reserveSuffix)
	if missing <= 0 {
		return nil
	}
	database, err := os.Stat(d.path)
	if err != nil {
		return nil //nolint:nilerr // the file was moved while open, so nothing can stand beside it
	}
	file, err := os.OpenFile(d.path+reserveSuffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if errors.Is(err, fs.ErrPermission) {
		return nil // the database works without a reserve until the disk is full
	}
	if err == nil {
		_ = file.Chmod(database.Mode().Perm()) // for those who share the database; only the owner may
		// Zeros would take no room on a file system that compresses.
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), missing)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNoRoom, err)
	}
	return nil
}

func shrinkReserve(path string, size int64) bool {
	return fileSize(path+reserveSuffix) > size && os.Truncate(path+reserveSuffix, size) == nil
}

// UseReserve frees a little of the room that was kept beside a SQLite file, and
// reports whether there was any.
func UseReserve(path string) bool {
	return shrinkReserve(path, max(fileSize(path+reserveSuffix)-smallWrite/4, 0))
}

func fileSize(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}
