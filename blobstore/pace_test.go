package blobstore_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/internal/pause"
)

// link hands over a block after each wait.
type link struct {
	wait  time.Duration
	block int
	cuts  bool // the connection ends after each block
}

// linked is a driver whose downloads use each link in turn, then the last again.
type linked struct {
	blobstore.Driver
	links []link
	gets  int
}

func (l *linked) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	r, err := l.Driver.Get(ctx, key, offset)
	slow := &linkReader{ReadCloser: r, ctx: ctx, link: l.links[min(l.gets, len(l.links)-1)]}
	l.gets++
	return slow, err
}

type linkReader struct {
	io.ReadCloser
	link
	ctx     context.Context
	left    int
	started bool
}

func (r *linkReader) Read(p []byte) (int, error) {
	if r.left == 0 {
		if r.cuts && r.started {
			return 0, io.ErrUnexpectedEOF
		}
		if err := pause.For(r.ctx, r.wait); err != nil {
			return 0, err
		}
		r.left = r.block
		r.started = true
	}
	n, err := r.ReadCloser.Read(p[:min(len(p), r.left)])
	r.left -= n
	return n, err
}

func TestADownloadThatTricklesCountsAsCut(t *testing.T) {
	trickle, fast := link{wait: 20 * time.Second, block: 1}, link{block: 1 << 20}
	for name, c := range map[string]struct {
		links       []link
		readerPause time.Duration
		gets        int // zero for any number
		want        error
	}{
		"a byte every 20 s":             {links: []link{trickle}, gets: 3, want: blobstore.ErrUnavailable},
		"a byte for each connection":    {links: []link{{wait: 20 * time.Second, block: 1, cuts: true}}, want: blobstore.ErrUnavailable},
		"a block that never completes":  {links: []link{{wait: 1000 * time.Hour, block: 1 << 20}}, gets: 3, want: blobstore.ErrUnavailable},
		"one bad connection":            {links: []link{trickle, fast}, gets: 2},
		"a link of 2,400 bits a second": {links: []link{{wait: time.Second, block: 300}}, gets: 1},
		"large blocks on a slow link":   {links: []link{{wait: 3 * time.Minute, block: 32 << 10}}},
		"a slow reader":                 {links: []link{fast}, readerPause: time.Hour, gets: 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sent := bytes.Repeat([]byte(text), 10_000)
				driver := &linked{Driver: memstore.New().Driver(), links: c.links}
				store := blobstore.New(driver)
				want(t, store.PutBytes(t.Context(), "key", sent), nil)
				r, err := store.Get(t.Context(), "key")
				want(t, err, nil)
				defer r.Close()

				began := time.Now()
				var got bytes.Buffer
				for err == nil {
					time.Sleep(c.readerPause)
					_, err = io.CopyN(&got, r, 100)
				}
				if c.want == nil && (!errors.Is(err, io.EOF) || !bytes.Equal(got.Bytes(), sent)) {
					t.Errorf("got %d of %d bytes: %v", got.Len(), len(sent), err)
				}
				if took := time.Since(began); c.want != nil && (!errors.Is(err, c.want) || took > 8*time.Minute) {
					t.Errorf("after %v: %v", took, err)
				}
				if c.gets > 0 && driver.gets != c.gets {
					t.Errorf("it was opened %d times, want %d", driver.gets, c.gets)
				}
			})
		})
	}
}
