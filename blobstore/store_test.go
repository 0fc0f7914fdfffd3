package blobstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
)

const text = "0123456789"

var errDown = fmt.Errorf("%w: down", blobstore.ErrUnavailable)

// flaky is a driver with no optional methods, whose calls fail by a script.
type flaky struct {
	blobstore.Driver
	script []error // the outcome of each coming call, or of each key to delete
	calls  int

	cutWith   error // ends each download after cutAfter bytes
	cutAfter  int64
	listFirst []blobstore.Entry
}

func (f *flaky) next() (err error) {
	if f.calls++; len(f.script) > 0 {
		err, f.script = f.script[0], f.script[1:]
	}
	return err
}

func (f *flaky) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if err := f.next(); err != nil {
		_, _ = io.CopyN(io.Discard, r, 3)
		return err
	}
	return f.Driver.Put(ctx, key, r, size)
}

func (f *flaky) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	if err := f.next(); err != nil {
		return nil, err
	}
	r, err := f.Driver.Get(ctx, key, offset)
	if err == nil && f.cutWith != nil && offset+f.cutAfter < int64(len(text)) {
		r = io.NopCloser(iotest.DataErrReader(io.MultiReader(io.LimitReader(r, f.cutAfter), iotest.ErrReader(f.cutWith))))
	}
	return r, err
}

func (f *flaky) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		for _, entry := range f.listFirst {
			if !yield(entry, nil) {
				return
			}
		}
		if err := f.next(); err != nil {
			yield(blobstore.Entry{}, err)
			return
		}
		f.Driver.List(ctx, dir)(yield)
	}
}

func (f *flaky) Delete(ctx context.Context, keys []string, errs []error) {
	for i := range keys {
		if errs[i] = f.next(); errs[i] == nil {
			f.Driver.Delete(ctx, keys[i:i+1], errs[i:i+1])
		}
	}
}

// scenario runs on a fake clock, with text stored under "dir/key".
func scenario(t *testing.T, name string, f *flaky, test func(t *testing.T, store *blobstore.Store, f *flaky)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			memory := memstore.New()
			want(t, memory.PutBytes(t.Context(), "dir/key", []byte(text)), nil)
			f.Driver = memory.Driver()
			test(t, blobstore.New(f), f)
		})
	})
}

func want(t *testing.T, err, kind error) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got %v, want %v", err, kind)
	}
}

func read(ctx context.Context, store *blobstore.Store, key string) error {
	r, err := store.Get(ctx, key)
	if err != nil {
		return err
	}
	defer r.Close()
	got, err := io.ReadAll(r)
	if err == nil && string(got) != text {
		return fmt.Errorf("read %q", got)
	}
	return err
}

func keys(entries iter.Seq2[blobstore.Entry, error]) (keys []string, last error) {
	for entry, err := range entries {
		if last = err; err == nil {
			keys = append(keys, entry.Key)
		}
	}
	return keys, last
}

var calls = map[string]func(context.Context, *blobstore.Store, string) error{
	"Put": func(ctx context.Context, s *blobstore.Store, key string) error {
		return s.PutBytes(ctx, key, []byte(text))
	},
	"Get":    read,
	"Copy":   func(ctx context.Context, s *blobstore.Store, key string) error { return s.Copy(ctx, "copy", key) },
	"Delete": func(ctx context.Context, s *blobstore.Store, key string) error { return s.Delete(ctx, key) },
	"Walk": func(ctx context.Context, s *blobstore.Store, key string) error {
		_, err := keys(s.Walk(ctx, key))
		return err
	},
}

func TestEveryCall(t *testing.T) {
	for name, call := range calls {
		scenario(t, name+"/RidesOutABlip", &flaky{script: slices.Repeat([]error{errDown}, 4)}, func(t *testing.T, s *blobstore.Store, _ *flaky) {
			want(t, call(t.Context(), s, "dir/key"), nil)
			if name != "Delete" {
				want(t, read(t.Context(), s, "dir/key"), nil)
			}
		})
		for failure, tries := range map[error]int{errDown: 5, blobstore.ErrDenied: 1} {
			scenario(t, name+"/GivesUp", &flaky{script: slices.Repeat([]error{failure}, 99)}, func(t *testing.T, s *blobstore.Store, f *flaky) {
				if want(t, call(t.Context(), s, "dir/key"), failure); f.calls != tries {
					t.Errorf("tried %d times after %q, want %d", f.calls, failure, tries)
				}
			})
		}
		scenario(t, name+"/ObeysItsContext", &flaky{script: []error{errDown}}, func(t *testing.T, s *blobstore.Store, _ *flaky) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			err := call(ctx, s, "dir/key")
			want(t, err, context.DeadlineExceeded)
			want(t, err, blobstore.ErrUnavailable)
		})
		scenario(t, name+"/ChecksTheKey", &flaky{}, func(t *testing.T, s *blobstore.Store, f *flaky) {
			if err := call(t.Context(), s, "../key"); err == nil || f.calls > 0 {
				t.Errorf("got %v after %d calls of the driver", err, f.calls)
			}
		})
	}
}

func TestPut(t *testing.T) {
	scenario(t, "StreamIsTriedOnce", &flaky{script: []error{errDown}}, func(t *testing.T, s *blobstore.Store, _ *flaky) {
		want(t, s.Put(t.Context(), "new", strings.NewReader(text), -1), errDown)
		want(t, read(t.Context(), s, "new"), blobstore.ErrNotFound)
	})
	scenario(t, "StreamedCopyStartsOver", &flaky{script: []error{nil, errDown}}, func(t *testing.T, s *blobstore.Store, _ *flaky) {
		want(t, s.Copy(t.Context(), "new", "dir/key"), nil)
		want(t, read(t.Context(), s, "new"), nil)
	})
}

func TestDownload(t *testing.T) {
	cut := fmt.Errorf("cut: %w", io.EOF)
	scenario(t, "ResumesWhileItGains", &flaky{cutWith: cut, cutAfter: 1}, func(t *testing.T, s *blobstore.Store, _ *flaky) {
		want(t, read(t.Context(), s, "dir/key"), nil)
	})
	scenario(t, "GivesUpWithoutAnEOF", &flaky{cutWith: cut}, func(t *testing.T, s *blobstore.Store, _ *flaky) {
		err := read(t.Context(), s, "dir/key")
		if want(t, err, blobstore.ErrUnavailable); errors.Is(err, io.EOF) {
			t.Errorf("%v passes for io.EOF", err)
		}
	})
	deleted := &flaky{cutWith: cut, cutAfter: 4, script: []error{nil, blobstore.ErrNotFound}}
	scenario(t, "DeletedMidway", deleted, func(t *testing.T, s *blobstore.Store, _ *flaky) {
		want(t, read(t.Context(), s, "dir/key"), blobstore.ErrNotFound)
	})
	scenario(t, "Closed", &flaky{}, func(t *testing.T, s *blobstore.Store, _ *flaky) {
		r, err := s.Get(t.Context(), "dir/key")
		want(t, errors.Join(err, r.Close(), r.Close()), nil)
		_, err = r.Read(make([]byte, 1))
		want(t, err, fs.ErrClosed)
	})
}

func TestListRepeatsNothingAndHidesForeignNames(t *testing.T) {
	f := &flaky{script: []error{errDown}, listFirst: []blobstore.Entry{{Key: "dir/.DS_Store"}, {Key: "dir/first"}}}
	scenario(t, "", f, func(t *testing.T, s *blobstore.Store, _ *flaky) {
		got, err := keys(s.List(t.Context(), "dir"))
		if want(t, err, errDown); !slices.Equal(got, []string{"dir/first"}) {
			t.Errorf("listed %q", got)
		}
	})
}

func TestDeleteRetriesOnlyWhatFailed(t *testing.T) {
	scenario(t, "", &flaky{script: []error{nil, errDown, nil}}, func(t *testing.T, s *blobstore.Store, f *flaky) {
		if want(t, s.Delete(t.Context(), "a", "dir/key", "b"), nil); f.calls != 4 {
			t.Errorf("deleted %d times, want 4", f.calls)
		}
		want(t, read(t.Context(), s, "dir/key"), blobstore.ErrNotFound)
	})
}
