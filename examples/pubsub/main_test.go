package main

import (
	"strings"
	"testing"
)

func TestALateSubscriberGetsAllSinceItWasDeclared(t *testing.T) {
	const want = `thumbnails subscribes
archive subscribes
publishing first
  thumbnails read first, 2 MiB
search subscribes
publishing second
  thumbnails read second, 2 MiB
  search read second, 2 MiB
  archive read first, 2 MiB
  archive read second, 2 MiB
4 MiB went to the store
`
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil || out.String() != want {
		t.Errorf("got %v:\n%s", err, &out)
	}
}
