package main

import (
	"testing"

	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func TestRotatingKeysKeepsOldMessagesReadable(t *testing.T) {
	s := newSite(t)
	s.Run(2, "keys", "new").Says("--keyset")
	s.Env = append(s.Env, "CLAIMBUS_KEYSET=keys")
	old := clitest.JSON[listedKey](s.Run(0, "keys", "new", "--json"))[0]
	s.Run(1, "keys", "new")
	s.write("a", "sealed with the old key")
	s.Run(0, "send", "q", "a")

	added := clitest.JSON[listedKey](s.Run(0, "keys", "add", "--json"))
	if len(added) != 2 || added[0] != old || added[1].Encrypts {
		t.Fatalf("after adding: %v", added)
	}
	s.Run(0, "keys", "promote", added[1].ID)
	s.Run(1, "keys", "remove", added[1].ID, "--yes")
	s.Run(2, "keys", "remove", old.ID).Says("--yes")
	s.Run(0, "receive", "q", "--out", "out", "--count", "1")
	s.holds("out", map[string]string{"a": "sealed with the old key"})

	s.Run(0, "keys", "remove", old.ID, "--yes")
	s.Run(0, "keys", "list").Says(added[1].ID).Omits(old.ID)
}
