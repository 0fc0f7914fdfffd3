package blobstore_test

import (
	"io/fs"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
)

var (
	longestSegment = strings.Repeat("k", blobstore.MaxSegmentLength)
	longestKey     = strings.Repeat(longestSegment+"/", 4)[:blobstore.MaxKeyLength]

	goodKeys = []string{"a", "a/b.c", "AZaz09-_.~+=x", "a..b", longestSegment, longestKey}
	badKeys  = []string{
		"", "/", "/a", "a/", "a//b", ".", "..", "a/../b", ".hidden", "a./b", `a\b`, "c:", "a b", "a\r\nDELE b",
		"a\x00", "a%2F", "a*", "é", "\xff", longestSegment + "k", longestKey + "k",
	}
)

func TestCheckKey(t *testing.T) {
	for _, key := range goodKeys {
		if err := blobstore.CheckKey(key); err != nil {
			t.Error(err)
		}
	}
	for _, key := range badKeys {
		if blobstore.CheckKey(key) == nil {
			t.Errorf("%q passed", key)
		}
	}
}

func FuzzCheckKey(f *testing.F) {
	for _, key := range append(goodKeys, badKeys...) {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		if blobstore.CheckKey(key) != nil {
			return
		}
		if !fs.ValidPath(key) || !filepath.IsLocal(key) || (&url.URL{Path: key}).EscapedPath() != key {
			t.Errorf("%q passed, but is not a plain relative path", key)
		}
	})
}
