package storetest

import (
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
)

func (s suite) listing() {
	// Servers round times, and their clocks drift, but not by a time zone.
	const tolerance = 10 * time.Minute
	s.put("top", "a/one", "a/two", "a/sub/three", "a/sub/deep/four", "a-b/x", "a.b", "a0/x", "a_b/x", "axb/y")
	s.wantList("", "top", "a/", "a-b/", "a.b", "a0/", "a_b/", "axb/")
	s.wantList("a", "a/one", "a/two", "a/sub/")
	s.wantList("a/sub", "a/sub/three", "a/sub/deep/")
	s.wantList("a/su")
	s.wantList("a_b", "a_b/x") // "_" is a wildcard in SQL
	for entry, err := range s.store.List(s.ctx, "a") {
		s.must(err)
		if entry.IsDir && (entry.Size != 0 || !entry.Modified.IsZero()) {
			s.Errorf("folder %+v has a size or a time", entry)
		}
		if !entry.IsDir && (entry.Size != int64(len(entry.Key)) || time.Since(entry.Modified).Abs() > tolerance) {
			s.Errorf("blob %+v, want %d bytes and the present time", entry, len(entry.Key))
		}
	}
	for range 20 { // a listing that is left early must release what it holds
		for _, err := range s.store.Driver().List(s.ctx, "") {
			s.must(err)
			break
		}
	}
}

// manyKeys goes past the page and batch limit of S3.
func (s suite) manyKeys() {
	keys := make([]string, 1100)
	var writers errgroup.Group
	writers.SetLimit(8)
	for i := range keys {
		keys[i] = fmt.Sprintf("many/%04d", i)
		writers.Go(func() error { return s.store.PutBytes(s.ctx, keys[i], []byte{1}) })
	}
	s.must(writers.Wait())
	s.put("many/0999-sub/a", "many/0999-sub/b")
	s.wantList("many", append(keys, "many/0999-sub/")...)

	// Deleting what was yielded must not make a later page skip anything.
	seen := map[string]bool{}
	for entry, err := range s.store.List(s.ctx, "many") {
		s.must(err)
		seen[entry.Key] = true
		if len(seen) <= 20 && !entry.IsDir {
			s.must(s.store.Delete(s.ctx, entry.Key))
		}
	}
	if len(seen) != len(keys)+1 {
		s.Fatalf("listed %d entries while deleting, want %d", len(seen), len(keys)+1)
	}

	s.must(s.store.Delete(s.ctx, append(keys, "many/missing", keys[0])...))
	s.wantList("many", "many/0999-sub/")
}

func (s suite) useWhileListing() {
	const deep = "from/1/2/3/4/5/6/7/8/9/10/11/12/13/14/15/16/17/18/19/20/key"
	s.put("from/a", "from/b", deep)
	moved := 0
	for entry, err := range s.store.Walk(s.ctx, "from") {
		s.must(err)
		s.wantBlob(entry.Key, []byte(entry.Key))
		s.must(s.store.Copy(s.ctx, fmt.Sprint("to/", moved), entry.Key))
		s.must(s.store.Delete(s.ctx, entry.Key))
		moved++
	}
	s.wantList("", "to/")
	s.wantList("to", "to/0", "to/1", "to/2")
}

func (s suite) foldersVanish() {
	s.put("a/b/c/one", "a/b/c/two", "a/three")
	s.must(s.store.Delete(s.ctx, "a/b/c/one"))
	s.wantMissing("a/b/c/one")
	s.wantList("a", "a/b/", "a/three")
	s.must(s.store.Delete(s.ctx, "a/b/c/two"))
	s.wantList("a", "a/three")
	s.must(s.store.Delete(s.ctx, "a/three"))
	s.wantList("")
	s.put("a/b/c/one")
	s.wantBlob("a/b/c/one", []byte("a/b/c/one"))
}

// putWhileFolderVanishes has each delete race to remove the folder that
// another put is about to use.
func (s suite) putWhileFolderVanishes() {
	var workers errgroup.Group
	for worker := range 3 {
		key := fmt.Sprint("a/b/c/", worker)
		workers.Go(func() error {
			for range 25 {
				// A stream, because the Store cannot cover for it with a retry.
				if err := s.store.Put(s.ctx, key, stream([]byte(key)), -1); err != nil {
					return err
				}
				if _, err := s.read(key); err != nil {
					return err
				}
				if err := s.store.Delete(s.ctx, key); err != nil {
					return err
				}
			}
			return nil
		})
	}
	s.must(workers.Wait())
}
