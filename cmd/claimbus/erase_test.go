package main

import (
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func TestErase(t *testing.T) {
	s := newSite(t)
	b := s.bus(bus.Config{})
	for _, id := range []string{"a,b \x1b[2J", "stays"} {
		s.send(b, "scans", struct{ File databus.Blob }{databus.FromBytes([]byte("x")).Downloadable()}, bus.WithID(id))
	}
	blobs := func(want int) {
		t.Helper()
		for _, err := range b.Store().Walk(t.Context(), "blobs") {
			s.must(err)
			want--
		}
		if want != 0 {
			t.Fatalf("the store has %d blobs too few", want)
		}
	}
	s.Run(0, "erase", "a,b \x1b[2J", "typo", "--dry-run").
		Says("blobs/queue.scans/", "1 object (1 B) would be erased", "typo: the store has nothing", "broker", "versions").Omits("\x1b")
	s.Run(2, "erase", "a,b \x1b[2J").Says("--yes")
	s.Run(2, "erase", "")
	blobs(2)
	result := clitest.JSON[erasure](s.Run(0, "erase", "a,b \x1b[2J", "--yes", "--json"))[0]
	if result.Deleted.Count != 1 || result.Unrecorded != "" || len(result.Messages[0].Objects) != 1 {
		t.Errorf("got %+v", result)
	}
	blobs(1)
	s.Run(0, "erase", "a,b \x1b[2J").Says("0 objects")
}
