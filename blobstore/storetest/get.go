package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
)

func (s suite) missing() {
	s.wantMissing("key")
	s.wantList("")
	s.put("dir/key")
	absent := []string{"other", "dir/other", "dir/ke", "dir/key2", "no/such/folder", "dir", "dir/key/below"}
	for _, key := range absent {
		s.wantMissing(key)
	}
	s.wantList("no/such/folder")
	s.wantList("dir/key")
	s.must(s.store.Delete(s.ctx, absent...))
	s.wantBlob("dir/key", []byte("dir/key"))
}

func (s suite) offsets() {
	for _, size := range []int{0, 10, 3<<20 + 5} {
		data := content(size, size)
		s.must(s.store.PutBytes(s.ctx, "key", data))
		for _, offset := range []int{0, 1, size / 3, size / 2, max(0, size-1), size, size + 1, size + 10<<20} {
			got, err := readAll(s.store.Driver().Get(s.ctx, "key", int64(offset)))
			if want := data[min(offset, size):]; err != nil || !bytes.Equal(got, want) {
				s.Fatalf("Get of %d bytes from offset %d = %d bytes, %v; want the last %d", size, offset, len(got), err, len(want))
			}
		}
	}
	if _, err := readAll(s.store.Driver().Get(s.ctx, "missing", 5)); !errors.Is(err, blobstore.ErrNotFound) {
		s.Fatalf("Get of a missing key from an offset = %v, want ErrNotFound", err)
	}
}

// abandonedReads finds connections that are leaked, or reused while dirty.
func (s suite) abandonedReads() {
	data := content(1, 2<<20)
	s.must(s.store.PutBytes(s.ctx, "key", data))
	for i := range 20 {
		r, err := s.store.Get(s.ctx, "key")
		s.must(err)
		_, err = io.CopyN(io.Discard, r, int64(i%2*1000))
		s.must(errors.Join(err, r.Close()))
	}
	s.wantBlob("key", data)
}

func (s suite) copies() {
	for _, size := range []int{0, 100, multipart} {
		data := content(size, size)
		s.must(s.store.PutBytes(s.ctx, "from/key", data))
		s.must(s.store.Copy(s.ctx, "to/deep/key", "from/key"))
		s.wantBlob("from/key", data)
		s.put("from/key")
		s.wantBlob("to/deep/key", data)
		s.must(s.store.Delete(s.ctx, "from/key"))
		s.wantBlob("to/deep/key", data)
	}
	if err := s.store.Copy(s.ctx, "other/key", "from/key"); !errors.Is(err, blobstore.ErrNotFound) {
		s.Fatalf("Copy of a missing key = %v, want ErrNotFound", err)
	}
	s.wantList("", "to/")
}

// copiesAtOnce deadlocks a pool in which open downloads starve uploads.
func (s suite) copiesAtOnce() {
	data := content(1, 100_000)
	s.must(s.store.PutBytes(s.ctx, "source", data))
	var downloads []io.Reader
	for range 20 {
		r, err := s.store.Get(s.ctx, "source")
		s.must(err)
		defer r.Close()
		downloads = append(downloads, r)
	}
	var copiers errgroup.Group
	for i, r := range downloads {
		copiers.Go(func() error { return s.store.Put(s.ctx, fmt.Sprint("streamed/", i), r, -1) })
		copiers.Go(func() error { return s.store.Copy(s.ctx, fmt.Sprint("copied/", i), "source") })
	}
	s.must(copiers.Wait())
	for i := range downloads {
		s.wantBlob(fmt.Sprint("streamed/", i), data)
		s.wantBlob(fmt.Sprint("copied/", i), data)
	}
}

func (s suite) wantCancelled(call string, err error) {
	s.Helper()
	if !errors.Is(err, context.Canceled) {
		s.Errorf("%s with a cancelled context = %v, want context.Canceled", call, err)
	}
}

func (s suite) cancelled() {
	s.put("old")
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	s.wantCancelled("Put", s.store.PutBytes(ctx, "new", []byte("new")))
	s.wantCancelled("Copy", s.store.Copy(ctx, "new", "old"))
	s.wantCancelled("Delete", s.store.Delete(ctx, "old"))
	_, err := readAll(s.store.Get(ctx, "old"))
	s.wantCancelled("Get", err)
	var listed error
	for _, err := range s.store.List(ctx, "") {
		listed = err
	}
	s.wantCancelled("List", listed)
	s.wantList("", "old")
}

func (s suite) cancelledMidway() {
	data := content(1, 2*multipart)
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	s.wantCancelled("Put", s.store.Put(ctx, "dir/key", interrupted(data, cancel), -1))
	s.wantMissing("dir/key")
	s.wantList("")

	s.must(s.store.PutBytes(s.ctx, "dir/key", data))
	ctx, cancel = context.WithCancel(s.ctx)
	defer cancel()
	r, err := s.store.Get(ctx, "dir/key")
	s.must(err)
	defer r.Close()
	_, err = io.CopyN(io.Discard, r, 1000)
	s.must(err)
	cancel()
	_, err = io.Copy(io.Discard, r)
	s.wantCancelled("Read", err)
	s.wantBlob("dir/key", data)
}
