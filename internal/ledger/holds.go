package ledger

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	holdRoot = "holds"
	// HoldEvery is how often a hold is renewed while a message is in hand.
	HoldEvery = 10 * time.Minute
	holdRetry = 30 * time.Second
)

// hold says that a message of a folder was alive in an hour.
type hold struct {
	folder databus.Folder
	hour   layout.Hour
}

func holdDir(folder databus.Folder) string { return holdRoot + "/" + folder.String() }

func (h hold) key() string { return holdDir(h.folder) + "/" + h.hour.String() }

// Hold records that a message of the folder is alive at a time. It costs a
// store call only once per hour, and none within the folder's own hour or for a
// message with no blobs.
func (l *Ledger) Hold(ctx context.Context, folder databus.Folder, at time.Time) error {
	h := hold{folder, layout.HourOf(at)}
	if folder.IsZero() || h.hour <= folder.Hour {
		return nil
	}
	key := h.key()
	if l.seen.Has(key) {
		return nil
	}
	if err := l.putSmall(ctx, key, nil); err != nil {
		return err
	}
	l.seen.Set(key, struct{}{})
	return nil
}

type keeper struct {
	users int
	stop  context.CancelFunc
}

// Keep holds the folder now and every [HoldEvery], in the background, until
// release is called, once.
func (l *Ledger) Keep(folder databus.Folder) (release func()) {
	if folder.IsZero() {
		return func() {}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	k := l.kept[folder]
	if k == nil {
		ctx, stop := context.WithCancel(context.Background())
		k = &keeper{stop: stop}
		l.kept[folder] = k
		go l.keep(ctx, folder)
	}
	k.users++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		k.users--
		if k.users == 0 {
			k.stop()
			delete(l.kept, folder)
		}
	}
}

// holdKept returns nil once every folder that is kept has its hold for this hour.
func (l *Ledger) holdKept(ctx context.Context) error {
	l.mu.Lock()
	folders := slices.Collect(maps.Keys(l.kept))
	l.mu.Unlock()
	for _, folder := range folders {
		if err := l.Hold(ctx, folder, time.Now()); err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) keep(ctx context.Context, folder databus.Folder) {
	for {
		wait := HoldEvery
		if l.Hold(ctx, folder, time.Now()) != nil {
			wait = holdRetry
		}
		if pause.For(ctx, wait) != nil {
			return
		}
	}
}
