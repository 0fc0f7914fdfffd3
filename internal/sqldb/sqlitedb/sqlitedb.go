// Package sqlitedb opens SQLite files that are durable and that processes can
// share.
package sqlitedb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/pause"
	"github.com/claimbus/claimbus/internal/sqldb"
	"github.com/claimbus/claimbus/internal/urls"
)

// busyTimeout is the longest wait for another writer. The driver also ends the
// wait with the call's context.
const busyTimeout = 30 * time.Second

// maxConnections bounds the descriptors too: SQLite keeps those of a closed
// connection for as long as another one has the file locked.
const maxConnections = 16

// Open opens the file of a sqlite:// URL. The caller first reads its own
// parameters from params; any other is an error.
func Open(u *url.URL, params *urls.Params) (*sql.DB, error) {
	if err := params.Err(); err != nil {
		return nil, err
	}
	return OpenFile(u.Path)
}

// OpenFile opens a database, and creates it and its folder, for their owner
// alone, where they are missing. A transaction that is not read-only takes the
// write lock as it begins.
func OpenFile(path string) (*sql.DB, error) {
	if path == ":memory:" {
		return nil, errors.New("sqlite:// needs a file: use mem:// to keep data in memory")
	}
	path, err := filepath.Abs(path)
	if err == nil {
		err = create(path)
	}
	if errors.Is(err, fs.ErrPermission) {
		err = fmt.Errorf("%w: %w", fault.ErrDenied, err)
	}
	if err != nil {
		return nil, fmt.Errorf("open SQLite database: %w", err)
	}
	urlPath := filepath.ToSlash(path)
	if !strings.HasPrefix(urlPath, "/") {
		urlPath = "/" + urlPath // a drive letter
	}
	dsn := url.URL{
		Scheme: "file",
		Path:   urlPath,
		// mode=rw keeps SQLite from creating a deleted file again, readable by all.
		RawQuery: fmt.Sprintf("mode=rw&_txlock=immediate&_busy_timeout=%d", busyTimeout.Milliseconds()),
	}
	base, err := sqlite.NewConnector(dsn.String())
	if err != nil {
		return nil, fmt.Errorf("open SQLite database: %w", err)
	}
	db := sql.OpenDB(connector{base, path})
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	return db, nil
}

// creating keeps connections away from a file until create has closed it,
// because closing any descriptor drops all of the process's locks on the file.
var creating sync.Mutex

// create makes the file private. SQLite gives its side files the same mode.
func create(path string) error {
	creating.Lock()
	defer creating.Unlock()
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("%q is a folder, not a file", path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

// fullfsync is what reaches the disk on macOS. The page size applies to a new
// file, and takes a quarter of the default's system calls.
const setUp = `PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
	PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 67108864`

type connector struct {
	driver.Connector
	path string
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	// SQLite does not wait when two connections switch a new file to WAL at once.
	pauses := pause.Backoff(time.Millisecond, 50*time.Millisecond)
	for deadline := time.Now().Add(busyTimeout); ; {
		if _, err = conn.(driver.ExecerContext).ExecContext(ctx, setUp, nil); err == nil {
			return conn, nil
		}
		if sqldb.Full(err) && sqldb.UseReserve(c.path) { // the first connection creates the log's index
			continue
		}
		e, ok := errors.AsType[*sqlite.Error](err)
		if !ok || e.Code()&0xff != sqlite3.SQLITE_BUSY || time.Now().After(deadline) || pause.For(ctx, pauses.NextBackOff()) != nil {
			return nil, errors.Join(err, conn.Close())
		}
	}
}
