package ops

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
)

const (
	progressEvery = 200 * time.Millisecond
	day           = 24 * time.Hour
)

// Usage is what fills the store.
type Usage struct {
	Time time.Time `json:"time"`
	// Complete is false in a report of progress, and with Errors.
	Complete    bool `json:"complete"`
	FoldersRead int  `json:"foldersRead"`
	Folders     int  `json:"folders"`

	Blobs           Amount             `json:"blobs"`
	DeadLetters     Amount             `json:"deadLetters"`
	ArchivedLetters Amount             `json:"archivedLetters"`
	Destinations    []DestinationUsage `json:"destinations"` // the largest first
	Errors          []string           `json:"errors"`

	listed bool
}

// Listed reports whether Blobs is whole. It can be so with Errors about holders.
func (u *Usage) Listed() bool { return u.listed }

// DestinationUsage is the blobs of one queue or topic. Each is Retained, Held or
// Deletable. A report of progress has only Retained.
type DestinationUsage struct {
	Destination databus.Destination `json:"destination"`
	Name        string              `json:"name"`
	Topic       bool                `json:"topic"`
	Blobs       Amount              `json:"blobs"`
	// Retained are within their retention, and Expiries says when that ends.
	Retained Amount   `json:"retained"`
	Expiries []Expiry `json:"expiries"`
	// Held are past it and still needed. A blob counts for each of its Holders.
	Held    Amount           `json:"held"`
	Holders []janitor.Holder `json:"holders"`
	// Deletable go at the next sweep.
	Deletable Amount `json:"deletable"`
}

// Expiry is the blobs whose retention ends on one day in UTC. They go at the first
// sweep after By, unless something then holds them.
type Expiry struct {
	By time.Time `json:"by"`
	Amount
}

// Usage lists every blob. progress, if not nil, gets a few partial results a second,
// one at a time. It fails only if ctx ends: what it cannot read is in Errors.
func (s *System) Usage(ctx context.Context, progress func(Usage)) (Usage, error) {
	u, err := s.countBlobs(ctx, progress)
	if err != nil {
		u.Errors = append(u.Errors, err.Error())
		return u, ctx.Err()
	}
	report, _ := janitor.Sweep(ctx, s.Store(), janitor.Config{DryRun: true, Now: u.Time}) // its errors are in the report
	u.listed = true
	u.DeadLetters = report.DeadLetters
	u.ArchivedLetters = report.ArchivedLetters
	u.Errors = report.Errors
	u.Complete = len(u.Errors) == 0 && ctx.Err() == nil
	for i := range u.Destinations {
		d := &u.Destinations[i]
		d.Held = report.ByDestination[d.Destination].Held
		d.Deletable = report.ByDestination[d.Destination].Deleted
		for _, h := range report.Holders {
			if h.Destination == d.Destination {
				d.Holders = append(d.Holders, h)
			}
		}
	}
	return u, ctx.Err()
}

// Stored is the Blobs of [System.Usage], without the work of finding their holders.
func (s *System) Stored(ctx context.Context, progress func(Usage)) (Amount, error) {
	u, err := s.countBlobs(ctx, progress)
	return u.Blobs, err
}

func (s *System) countBlobs(ctx context.Context, progress func(Usage)) (Usage, error) {
	folders, err := s.folders(ctx)
	t := tally{now: time.Now().UTC(), folders: len(folders), amounts: map[databus.Folder]Amount{}}
	var reported time.Time
	report := func() {
		if progress != nil && time.Since(reported) >= progressEvery {
			progress(t.usage())
			reported = time.Now()
		}
	}
	if err == nil {
		err = s.scan(ctx, folders, func(folder databus.Folder, _ uuid.UUID, blob blobstore.Entry) {
			amount := t.amounts[folder]
			t.amounts[folder] = Amount{Count: amount.Count + 1, Bytes: amount.Bytes + blob.Size}
			report()
		}, func() { t.foldersRead++ })
	}
	return t.usage(), err
}

// tally has an amount for each folder, and nothing for each blob.
type tally struct {
	now                  time.Time
	folders, foldersRead int
	amounts              map[databus.Folder]Amount
}

func (t *tally) usage() Usage {
	u := Usage{Time: t.now, Folders: t.folders, FoldersRead: t.foldersRead, Destinations: []DestinationUsage{}, Errors: []string{}}
	index := map[databus.Destination]int{}
	for folder, amount := range t.amounts {
		to := folder.Destination
		if _, known := index[to]; !known {
			name, _ := to.Name()
			index[to] = len(u.Destinations)
			u.Destinations = append(u.Destinations, DestinationUsage{
				Destination: to, Name: name, Topic: to.IsTopic(), Expiries: []Expiry{}, Holders: []janitor.Holder{},
			})
		}
		d := &u.Destinations[index[to]]
		add(&u.Blobs, amount)
		add(&d.Blobs, amount)
		if ends := retentionEnds(folder); !t.now.After(ends) {
			d.retain(amount, ends)
		}
	}
	slices.SortFunc(u.Destinations, func(a, b DestinationUsage) int {
		return cmp.Or(cmp.Compare(b.Blobs.Bytes, a.Blobs.Bytes), cmp.Compare(a.Destination, b.Destination))
	})
	return u
}

func retentionEnds(folder databus.Folder) time.Time {
	return folder.Expires().Add(janitor.DefaultGrace)
}

func (d *DestinationUsage) retain(amount Amount, ends time.Time) {
	add(&d.Retained, amount)
	i, found := slices.BinarySearchFunc(d.Expiries, ends, func(e Expiry, t time.Time) int {
		return e.By.Truncate(day).Compare(t.Truncate(day))
	})
	if !found {
		d.Expiries = slices.Insert(d.Expiries, i, Expiry{})
	}
	d.Expiries[i].By = later(d.Expiries[i].By, ends)
	add(&d.Expiries[i].Amount, amount)
}
