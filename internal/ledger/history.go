package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

// historyRoot has a record for each day, with a point for each hour. Writers that
// race may lose a point, which leaves a gap in a chart.
const historyRoot = "janitor/history"

// Point is the store's totals at a time.
type Point struct {
	Time        time.Time `json:"time"`
	DeadLetters int64     `json:"deadLetters"`
	HeldBytes   int64     `json:"heldBytes"`
	// StoredBytes is the size of all blobs, and nil if it was not measured.
	StoredBytes *int64 `json:"storedBytes,omitempty"`
}

// AddPoint puts a point in the place of any other of its hour.
func (l *Ledger) AddPoint(ctx context.Context, p Point) error {
	p.Time = p.Time.UTC()
	key := historyRoot + "/" + p.Time.Format(time.DateOnly)
	points, err := l.readPoints(ctx, key)
	if err != nil {
		return err
	}
	i, found := slices.BinarySearchFunc(points, p, func(a, b Point) int {
		return cmp.Compare(layout.HourOf(a.Time), layout.HourOf(b.Time))
	})
	if found {
		p.StoredBytes = cmp.Or(p.StoredBytes, points[i].StoredBytes)
		points[i] = p
	} else {
		points = slices.Insert(points, i, p)
	}
	return l.writePlain(ctx, key, points)
}

// History returns the points from a time on, oldest first.
func (l *Ledger) History(ctx context.Context, since time.Time) (history []Point, err error) {
	days, err := l.days(ctx, historyRoot)
	for _, day := range days {
		if day.Parsed.AddDate(0, 0, 1).Before(since) {
			continue
		}
		points, err := l.readPoints(ctx, day.Key)
		if err != nil {
			return nil, err
		}
		history = append(history, slices.DeleteFunc(points, func(p Point) bool { return p.Time.Before(since) })...)
	}
	return history, err
}

func (l *Ledger) readPoints(ctx context.Context, key string) (points []Point, err error) {
	err = l.read(ctx, key, &points)
	if errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, databus.ErrCorrupt) {
		return nil, nil
	}
	return points, err
}
