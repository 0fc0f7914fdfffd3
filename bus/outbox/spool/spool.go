// Package spool keeps a bus's sends in a local SQLite file while the broker is
// down or sending is paused, and forwards them afterwards.
//
//	bus.Config{Spool: spool.New("/var/lib/app/spool.db", spool.Config{})}
package spool

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/staging"
	"github.com/claimbus/claimbus/internal/sqldb"
	"github.com/claimbus/claimbus/internal/sqldb/sqlitedb"
)

// ErrFull means that a send would take the spool past [Config.MaxBytes]. The
// send's error also matches [bus.ErrUnavailable].
var ErrFull = errors.New("the spool is full")

// Config holds a spool's settings. Zero values are safe defaults.
type Config struct {
	// MaxBytes limits the data in the file. The default is 1 GiB, and the least
	// is 1 MiB. Blobs do not count: they go to the store.
	MaxBytes int64
}

const (
	leastMaxBytes = 1 << 20
	// lease is how long, after a kill, the rows that were being forwarded wait.
	lease        = 10 * time.Second
	closeTimeout = 2 * time.Second
)

type spool struct {
	path     string
	maxBytes int64
	started  atomic.Bool

	bus   *bus.Bus
	db    *sql.DB
	table *staging.Table
	users *flock.Flock // shared by the processes that have the file open

	line   chan *entry
	memory *semaphore.Weighted // bytes in line
	open   context.Context     // ends on Close
	close  context.CancelFunc
	stop   context.CancelFunc // the relay

	relaying, writing sync.WaitGroup
}

// New returns a spool for one bus's [bus.Config.Spool]. The bus creates the
// file if it is missing, and closes it. Processes on one machine may share a
// file if they have the same broker and store.
func New(path string, config Config) bus.Spool {
	return &spool{path: path, maxBytes: cmp.Or(config.MaxBytes, 1<<30)}
}

func (s *spool) Start(ctx context.Context, b *bus.Bus) error {
	switch {
	case s.path == "":
		return errors.New("spool: the path is empty")
	case s.maxBytes < leastMaxBytes:
		return fmt.Errorf("spool: the MaxBytes is %d, and must be at least %d", s.maxBytes, leastMaxBytes)
	case s.started.Swap(true):
		return errors.New("spool: another bus has used it: call spool.New for each")
	}
	if err := s.openFile(ctx, b); err != nil {
		s.started.Store(false)
		return fmt.Errorf("spool: %w", err)
	}
	s.bus = b
	s.line = make(chan *entry, maxGroup)
	s.memory = semaphore.NewWeighted(maxLineBytes)
	s.open, s.close = context.WithCancel(context.Background())
	relaying, stop := context.WithCancel(s.open)
	s.stop = stop
	s.writing.Go(s.write)
	s.relaying.Go(func() {
		if err := s.table.Run(relaying); err != nil {
			b.Logger().Error("claimbus: the spool has stopped forwarding", "error", err)
		}
	})
	return nil
}

func (s *spool) openFile(ctx context.Context, b *bus.Bus) (err error) {
	s.db, err = sqlitedb.OpenFile(s.path)
	if err != nil {
		return err
	}
	s.users = flock.New(s.path + "-users")
	if _, err = s.users.TryRLockContext(ctx, 10*time.Millisecond); err == nil {
		s.table, err = staging.New(b, s.db, staging.Config{Dialect: sqldb.SQLite, Lease: lease})
	}
	if err == nil {
		err = s.table.Prepare(ctx)
	}
	if err != nil {
		return errors.Join(err, s.db.Close(), s.users.Close())
	}
	return nil
}

func (s *spool) Stop() {
	s.stop()
	s.relaying.Wait()
}

func (s *spool) Close() error {
	s.Stop()
	s.close()
	s.writing.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := s.retire(ctx); err != nil {
		s.bus.Logger().Warn("claimbus: cannot remove the spool's marks, which hold blobs until it is opened again", "error", err)
	}
	return errors.Join(s.db.Close(), s.users.Close())
}

// retire lets the last user of an empty spool delete its marks. They would hold
// blobs for ever if the file went with its container.
func (s *spool) retire(ctx context.Context) error {
	if err := s.users.Unlock(); err != nil {
		return err
	}
	if last, err := s.users.TryLock(); !last {
		return err
	}
	backlogs, err := s.table.Backlogs(ctx)
	if err != nil {
		return err
	}
	for _, b := range backlogs {
		s.bus.Logger().Warn("claimbus: messages stay in the spool until it is opened again",
			"path", s.path, "destination", b.Destination, "messages", b.Messages)
	}
	if len(backlogs) > 0 {
		return nil
	}
	return s.table.ForgetMarks(ctx)
}
