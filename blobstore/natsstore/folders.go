package natsstore

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/natsconf"
)

// JetStream cannot list the distinct tokens at one level of its subjects, so each
// folder has a marker. Once a put has returned, every folder above its key has one.
//
// Pruning removes the markers of empty folders, and races with puts. It first
// announces itself, then looks for keys, and removes only markers that are older
// than its announcement. A put writes its key, and then makes sure of markers that
// are newer than the latest announcement. So either the pruning sees the key, or
// the put sees the pruning.

// mostMarked bounds what a process remembers.
const mostMarked = 10_000

// markedFolders are those whose markers this process has written in one period.
type markedFolders struct {
	mu      sync.Mutex
	period  period
	folders map[string]bool
}

// period ends with the next pruning. It also ends with the connection, since a
// server that does not sync may come back without a marker.
type period struct {
	conn    *natsconf.Conn
	pruning string
}

func (m *markedFolders) latest() period {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.period
}

func (m *markedFolders) has(p period, dir string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.period == p && m.folders[dir]
}

func (m *markedFolders) add(p period, dir string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.period != p || len(m.folders) >= mostMarked {
		m.period = p
		m.folders = map[string]bool{}
	}
	m.folders[dir] = true
}

// markFolders comes before a key is written, so that the key is listed even if its
// writer is killed before it has confirmed them.
func (d *driver) markFolders(ctx context.Context, key string) error {
	if p := d.marked.latest(); p.conn != nil && p.conn.Alive() {
		return d.mark(ctx, p, key)
	}
	return d.confirmFolders(ctx, key)
}

// confirmFolders makes sure of markers that are newer than the latest pruning.
func (d *driver) confirmFolders(ctx context.Context, key string) error {
	if dir, _ := split(key); dir == "" {
		return nil
	}
	conn, err := d.connect(ctx)
	if err != nil {
		return err
	}
	latest, err := d.last(ctx, d.index, d.pruning())
	if latest == nil && err == nil {
		latest, err = d.firstPeriod(ctx)
	}
	if err != nil {
		return err
	}
	return d.mark(ctx, period{conn, latest.version()}, key)
}

// firstPeriod is for a store that is new or was emptied. It announces a pruning,
// from which every other process learns that its markers have gone.
func (d *driver) firstPeriod(ctx context.Context) (*message, error) {
	if _, err := d.publish(ctx, d.index, replacing(d.pruning())); err != nil {
		return nil, err
	}
	latest, err := d.last(ctx, d.index, d.pruning())
	if latest == nil && err == nil {
		err = fmt.Errorf("%w: stream %s does not keep what it confirms", blobstore.ErrUnavailable, d.index)
	}
	return latest, err
}

func (d *driver) mark(ctx context.Context, p period, key string) error {
	var group errgroup.Group
	for dir, _ := split(key); dir != ""; dir, _ = split(dir) {
		if d.marked.has(p, dir) {
			continue
		}
		group.Go(func() error {
			_, err := d.publish(ctx, d.index, replacing(d.entry(kindFolder, dir)))
			if err == nil {
				d.marked.add(p, dir)
			}
			return err
		})
	}
	return group.Wait()
}

func (d *driver) hasKeys(ctx context.Context, dir string) (bool, error) {
	found, err := d.last(ctx, d.index, d.inside(kindKey, dir)+">")
	return found != nil, err
}

// pruneFolders removes the markers of empty folders. They are not listed
// meanwhile, but each costs a listing two calls.
func (d *driver) pruneFolders(ctx context.Context) error {
	markers, _, err := d.subjects(ctx, d.index, d.inside(kindFolder, "")+">", 0)
	if err != nil {
		return err
	}
	announce := sync.OnceValues(func() (uint64, error) { return d.publish(ctx, d.index, replacing(d.pruning())) })
	group, pruning := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for _, marker := range markers {
		if _, dir := d.parseEntry(marker); blobstore.CheckKey(dir) == nil {
			group.Go(func() error { return d.pruneFolder(pruning, dir, announce) })
		}
	}
	if err := group.Wait(); !errors.Is(err, natsconf.ErrFull) { // then it can wait for room
		return err
	}
	return nil
}

func (d *driver) pruneFolder(ctx context.Context, dir string, announce func() (uint64, error)) error {
	// An announcement has every writer mark its folders again, so none is made in vain.
	if inUse, err := d.hasKeys(ctx, dir); inUse || err != nil {
		return err
	}
	announced, err := announce()
	if err != nil {
		return err
	}
	if inUse, err := d.hasKeys(ctx, dir); inUse || err != nil {
		return err
	}
	return d.purge(ctx, d.index, d.entry(kindFolder, dir), announced)
}
