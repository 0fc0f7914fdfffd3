package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing/iotest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
)

func (s suite) sizes() {
	for _, size := range []int{0, 1, 32 << 10, 1<<20 - 1, 1 << 20, 1<<20 + 1, 8 << 20, multipart} {
		data := content(size, size)
		for _, source := range []struct {
			name string
			r    io.Reader
			size int
		}{
			{"seekable", bytes.NewReader(data), size},
			{"stream", stream(data), size},
			{"unknown", stream(data), -1},
		} {
			key := fmt.Sprintf("sizes/%s-%d", source.name, size)
			s.must(s.store.Put(s.ctx, key, source.r, int64(source.size)))
			s.wantBlob(key, data)
			s.must(s.store.Delete(s.ctx, key))
		}
	}
}

func (s suite) oddReaders() {
	data := []byte(strings.Repeat("line\r\nline\n\x00\xff", 100)) // a text mode would alter it
	for name, wrap := range map[string]func(io.Reader) io.Reader{
		"one-byte": iotest.OneByteReader, "eof-with-data": iotest.DataErrReader,
	} {
		for _, size := range []int{len(data), -1} {
			key := fmt.Sprint(name, size)
			s.must(s.store.Put(s.ctx, key, wrap(stream(data)), int64(size)))
			s.wantBlob(key, data)
		}
	}
}

func (s suite) overwrite() {
	for i, size := range []int{100, 3 << 20, 7, 0, 100} {
		data := content(i, size)
		s.must(s.store.PutBytes(s.ctx, "dir/key", data))
		clear(data) // the store must not keep the caller's slice
		s.wantBlob("dir/key", content(i, size))
	}
	s.wantList("dir", "dir/key")
}

// wantRefused checks that a put fails and changes nothing, both under a new
// key and over the key "old".
func (s suite) wantRefused(what string, source func() io.Reader, size int, cause error) {
	s.Helper()
	for _, key := range []string{"new/key", "old"} {
		err := s.store.Put(s.ctx, key, source(), int64(size))
		switch {
		case err == nil:
			s.Fatalf("Put of %s, stated as %d bytes, succeeded", what, size)
		case cause != nil && !errors.Is(err, cause):
			s.Fatalf("Put of %s, stated as %d bytes = %v; want it to wrap %q", what, size, err, cause)
		case errors.Is(err, blobstore.ErrUnavailable):
			s.Fatalf("Put of %s, stated as %d bytes, blames the store: %v", what, size, err)
		}
	}
	s.wantMissing("new/key")
	s.wantBlob("old", []byte("old"))
	s.wantList("", "old")
}

func (s suite) failingSource() {
	s.put("old")
	broken, data := errors.New("the source broke"), content(1, multipart)
	for _, test := range []struct {
		cause       error
		after, size int
	}{
		{broken, 0, -1},
		{broken, 500, 1000},
		{broken, 1000, 1000}, // as a digest check at the end does
		{broken, multipart, multipart},
		{io.ErrUnexpectedEOF, 0, -1},
		{io.ErrUnexpectedEOF, 500, -1},
		{io.ErrUnexpectedEOF, 500, 1000},
		{io.ErrUnexpectedEOF, multipart, -1},
		{fmt.Errorf("connection cut: %w", io.EOF), 500, -1},
	} {
		s.wantRefused(fmt.Sprintf("a source that fails with %q after %d bytes", test.cause, test.after), func() io.Reader {
			return io.MultiReader(stream(data[:test.after]), iotest.ErrReader(test.cause))
		}, test.size, test.cause)
	}
}

func (s suite) wrongLength() {
	s.put("old")
	data := content(1, multipart)
	for _, test := range []struct{ actual, stated int }{
		{0, 1}, {1, 0}, {999, 1000}, {1001, 1000}, {multipart - 1, multipart}, {multipart, multipart - 1},
	} {
		data := data[:test.actual]
		s.wantRefused(fmt.Sprintf("a stream of %d bytes", len(data)), func() io.Reader { return stream(data) }, test.stated, nil)
		s.wantRefused(fmt.Sprintf("a ReaderAt of %d bytes", len(data)), func() io.Reader { return bytes.NewReader(data) }, test.stated, nil)
	}
}

func (s suite) unfinishedPut() {
	s.put("dir/old")
	data := content(1, 2*multipart)
	for _, key := range []string{"dir/old", "dir/new"} {
		halfway, resume, done := make(chan struct{}), make(chan struct{}), make(chan error, 1)
		finish := sync.OnceFunc(func() { close(resume) })
		defer finish()
		before, _ := s.read("dir/old")
		go func() {
			done <- s.store.Put(s.ctx, key, interrupted(data, func() { close(halfway); <-resume }), -1)
		}()
		select {
		case <-halfway:
		case err := <-done:
			s.Fatalf("Put returned %v before it had read its source", err)
		}
		s.wantBlob("dir/old", before)
		s.wantMissing("dir/new")
		s.wantList("", "dir/")
		s.wantList("dir", "dir/old")
		// Some stand-ins report a fixed date for an upload, so only a time
		// before any of those is sure to spare it.
		if n, err := s.store.AbortUploads(s.ctx, time.Unix(1, 0), false); n != 0 || err != nil {
			s.Fatalf("AbortUploads during a live put = %d, %v; want 0", n, err)
		}
		finish()
		s.must(<-done)
		s.wantBlob(key, data)
	}
	_, err := s.store.AbortUploads(s.ctx, time.Now().Add(time.Hour), false)
	s.must(err)
	s.wantBlob("dir/new", data)
}

func (s suite) sameKeyAtOnce() {
	var versions [][]byte
	for i := range 6 {
		versions = append(versions, content(i, 200_000))
	}
	wantWhole := func() error {
		got, err := s.read("dir/key")
		if err == nil && !slices.ContainsFunc(versions, func(v []byte) bool { return bytes.Equal(v, got) }) {
			return fmt.Errorf("read %d bytes that no single put wrote", len(got))
		}
		return err
	}
	var writers errgroup.Group
	for _, version := range versions {
		writers.Go(func() error {
			for range 4 {
				if err := errors.Join(s.store.PutBytes(s.ctx, "dir/key", version), wantWhole()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	s.must(writers.Wait())
	s.must(wantWhole())
	s.wantList("dir", "dir/key")
}

func (s suite) keys() {
	segment := strings.Repeat("k", blobstore.MaxSegmentLength)
	longest := strings.Repeat(segment+"/", 4)[:blobstore.MaxKeyLength]
	keys := []string{
		longest,
		longest[:len(longest)-1] + "x",
		"top" + segment[3:],
		"a/b/c/d/e/f/g/h/i/j/k/l",
		"-rf/-a",
		"~root/~",
		"2030-01-02T03+14d/AZaz09-_.~+=x.zst",
		"dots/a..b",
	}
	s.put(keys...)
	var walked []string
	for entry, err := range s.store.Walk(s.ctx, "") {
		s.must(err)
		walked = append(walked, entry.Key)
	}
	slices.Sort(keys)
	slices.Sort(walked)
	if !slices.Equal(walked, keys) {
		s.Fatalf("Walk = %q, want %q", walked, keys)
	}
	for _, key := range keys {
		s.wantBlob(key, []byte(key))
		s.must(s.store.Copy(s.ctx, "copy", key))
		s.wantBlob("copy", []byte(key))
	}
	s.must(s.store.Delete(s.ctx, append(keys, "copy")...))
	s.wantList("")
}
