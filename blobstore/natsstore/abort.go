package natsstore

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/natsconf"
)

// AbortUploads looks once at each upload that was announced before idleSince, and
// then removes the announcement. That spares each put a write.
func (d *driver) AbortUploads(ctx context.Context, idleSince time.Time, dryRun bool) (int, error) {
	s := &sweep{driver: d, idleSince: idleSince, dryRun: dryRun}
	err := s.run(ctx)
	if err == nil && !dryRun {
		err = d.pruneFolders(ctx)
	}
	return int(s.aborted.Load()), err
}

type sweep struct {
	*driver
	idleSince time.Time
	dryRun    bool

	aborted atomic.Int64
	sawLive atomic.Bool // an upload that is still under way, whose announcement must stay
}

func (s *sweep) run(ctx context.Context) error {
	var from uint64
	for {
		batch, err := s.announcements(ctx, from)
		if err != nil || len(batch) == 0 {
			return err
		}
		group, settling := errgroup.WithContext(ctx)
		group.SetLimit(parallelCalls)
		for _, announcement := range batch {
			group.Go(func() error { return s.settle(settling, announcement) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		from = batch[len(batch)-1].Seq + 1
		if s.dryRun || s.sawLive.Load() {
			continue
		}
		if err := s.purge(ctx, s.index, s.upload("*"), from); err != nil {
			return err
		}
	}
}

// announcements returns the next few that are old enough.
func (s *sweep) announcements(ctx context.Context, from uint64) ([]*message, error) {
	var batch []*message
	for len(batch) < pageSize {
		next, err := s.get(ctx, s.index, getRequest{Next: s.upload("*"), From: from})
		if next == nil || !next.Time.Before(s.idleSince) {
			return batch, err
		}
		batch = append(batch, next)
		from = next.Seq + 1
	}
	return batch, nil
}

// settle removes the chunks of an idle upload, unless they are its key's blob.
func (s *sweep) settle(ctx context.Context, announcement *message) error {
	id, key := strings.TrimPrefix(announcement.Subject, s.upload("")), string(announcement.Data)
	if !validName.MatchString(id) || blobstore.CheckKey(key) != nil {
		return nil
	}
	if current, err := s.isCurrent(ctx, id, key); current || err != nil {
		return err
	}
	newest, err := s.last(ctx, s.chunks, s.chunksOf(id))
	switch {
	case newest == nil:
		return err
	case !newest.Time.Before(s.idleSince):
		s.sawLive.Store(true)
		return nil
	case s.dryRun:
		s.aborted.Add(1)
		return nil
	}
	if err := s.revoke(ctx, announcement); err != nil {
		return err
	}
	if current, err := s.isCurrent(ctx, id, key); current || err != nil {
		return err
	}
	if err := s.purge(ctx, s.chunks, s.chunksOf(id), 0); err != nil {
		return err
	}
	s.aborted.Add(1)
	return nil
}

func (s *sweep) isCurrent(ctx context.Context, id, key string) (bool, error) {
	stored, err := s.last(ctx, s.index, s.entry(kindKey, key))
	if stored == nil {
		return false, err
	}
	r, err := decodeRecord(stored.Data)
	return r.Upload == id || errors.Is(err, fault.ErrNewerFormat), nil
}

// revoke makes an upload's commit fail, which expects its announcement to be the
// last. A second one does that, and still leads to the chunks if this sweep is
// killed. Only a server that has no room for it loses the first instead.
func (s *sweep) revoke(ctx context.Context, announcement *message) error {
	_, err := s.publish(ctx, s.index, &nats.Msg{Subject: announcement.Subject, Data: announcement.Data})
	if errors.Is(err, natsconf.ErrFull) {
		return s.purge(ctx, s.index, announcement.Subject, 0)
	}
	return err
}
