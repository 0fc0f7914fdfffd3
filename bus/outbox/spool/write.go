package spool

import (
	"cmp"
	"context"
	"fmt"
	"runtime"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/staging"
	"github.com/claimbus/claimbus/internal/sqldb"
)

const (
	maxGroup     = 1024 // rows in one commit
	maxLineBytes = 16 << 20
	rowOverhead  = 256 // in the table and its index
	usedBytes    = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)

// entry is a row in line for the disk.
type entry struct {
	ctx  context.Context
	row  staging.Row
	err  error // set before done is closed
	done chan struct{}
}

func (e *entry) weight() int64 { return min(int64(len(e.row.Frame)), maxLineBytes) }

func (s *spool) Put(ctx context.Context, m bus.Staged, queued func()) error {
	row, err := s.table.NewRow(ctx, m)
	if err != nil {
		return err
	}
	e := &entry{ctx: ctx, row: row, done: make(chan struct{})}
	if err := s.memory.Acquire(ctx, e.weight()); err != nil {
		return err
	}
	defer s.memory.Release(e.weight())
	select {
	case s.line <- e:
		queued()
	case <-ctx.Done():
		return ctx.Err()
	case <-s.open.Done():
		return bus.ErrClosed
	}
	select {
	case <-e.done:
		return e.err
	case <-ctx.Done():
	case <-s.open.Done():
	}
	return fmt.Errorf("%w: still writing to the spool: %w", bus.ErrOutcomeUnknown, cmp.Or(ctx.Err(), bus.ErrClosed))
}

// write commits whatever is in line as one group, so that one sync serves many
// sends.
func (s *spool) write() {
	for {
		var group []*entry
		select {
		case e := <-s.line:
			group = append(group, e)
		case <-s.open.Done():
			return
		}
		runtime.Gosched() // lets the senders that the last group woke join this one
		for len(group) < maxGroup && len(s.line) > 0 {
			group = append(group, <-s.line)
		}
		err := s.commit(group)
		for _, e := range group {
			e.err = cmp.Or(e.err, err)
			close(e.done)
		}
	}
}

// commit stores the entries that are still wanted and have room, and gives the
// others their errors.
func (s *spool) commit(group []*entry) error {
	err := s.table.DB().Transact(s.open, sqldb.Adds, func(tx sqldb.Querier) error { return s.insert(tx, group) })
	switch {
	case err == nil:
		return nil
	case sqldb.MaybeCommitted(err):
		return fmt.Errorf("%w: spool: %w", bus.ErrOutcomeUnknown, err)
	}
	return fmt.Errorf("spool: %w", sqldb.Classify(s.open, err))
}

func (s *spool) insert(tx sqldb.Querier, group []*entry) error {
	// The transaction has the lock, and a context would cost a goroutine a row.
	ctx := context.Background()
	var used int64
	if err := tx.QueryRowContext(ctx, usedBytes).Scan(&used); err != nil {
		return err
	}
	for _, e := range group {
		size := int64(len(e.row.Frame)) + rowOverhead
		e.err = e.ctx.Err()
		if e.err == nil && size > s.maxBytes-used {
			e.err = bus.Unavailable(fmt.Errorf("%w: %s holds %d bytes, the message has %d, and MaxBytes is %d", ErrFull, s.path, used, size, s.maxBytes))
		}
		if e.err != nil {
			continue
		}
		if err := s.table.Insert(ctx, tx, e.row); err != nil {
			return err
		}
		used += size
	}
	return nil
}
