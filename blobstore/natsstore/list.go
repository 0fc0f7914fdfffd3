package natsstore

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
)

// pageSize is the most entries that are asked for at once, unless they share both shards.
const pageSize = 2000

func (d *driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return d.ListPrefix(ctx, dir, "")
}

func (d *driver) ListPrefix(ctx context.Context, dir, prefix string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		start, open := d.inside("*", dir), 2
		if stem, _, dotted := strings.Cut(prefix, "."); dotted {
			start += shardOf(stem) + "."
			open = 1
		}
		for subjects, err := range d.pages(ctx, start, open) {
			var entries []blobstore.Entry
			if err == nil {
				entries, err = d.describe(ctx, subjects, prefix)
			}
			if err != nil {
				yield(blobstore.Entry{}, err)
				return
			}
			for _, entry := range entries {
				if !yield(entry, nil) {
					return
				}
			}
		}
	}
}

// pages yields the subjects that go on from start with open shard tokens and a
// name. It splits them by shard, because the server's own pages go by position,
// and skip a subject when one before it is deleted.
func (d *driver) pages(ctx context.Context, start string, open int) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		filter := start + strings.Repeat("*.", open) + "*"
		total, err := d.count(ctx, d.index, filter)
		var subjects []string
		if total > 0 && (total <= pageSize || open == 0) {
			subjects, total, err = d.subjects(ctx, d.index, filter, 0)
		}
		switch {
		case err != nil || len(subjects) == total:
			yield(subjects, err)
			return
		case open == 0:
			yield(nil, fmt.Errorf("%w: the folder has too many keys to list", blobstore.ErrUnavailable))
			return
		}
		for number := range shards {
			for subjects, err := range d.pages(ctx, start+shard(number)+".", open-1) {
				if !yield(subjects, err) {
					return
				}
			}
		}
	}
}

// describe returns the entries whose names start with prefix. It leaves out keys
// that have gone, and folders that have no key.
func (d *driver) describe(ctx context.Context, subjects []string, prefix string) ([]blobstore.Entry, error) {
	entries := make([]blobstore.Entry, len(subjects))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for i, subject := range subjects {
		kind, key := d.parseEntry(subject)
		if _, base := split(key); !strings.HasPrefix(base, prefix) || blobstore.CheckKey(key) != nil {
			continue
		}
		group.Go(func() error {
			if kind == kindFolder {
				inUse, err := d.hasKeys(ctx, key)
				if inUse {
					entries[i] = blobstore.Entry{Key: key, IsDir: true}
				}
				return err
			}
			stored, err := d.last(ctx, d.index, subject)
			if stored != nil {
				r, _ := decodeRecord(stored.Data) // one that cannot be read is still there
				entries[i] = blobstore.Entry{Key: key, Size: r.Size, Modified: stored.Time}
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(entries, func(entry blobstore.Entry) bool { return entry.Key == "" }), err
}
