package console_test

import (
	"bytes"
	"crypto/rand"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
)

func TestAHugePayloadIsShownInPart(t *testing.T) {
	s := newSystem(t)
	key := s.kill("order-1", Order{Fault: "declined", Note: strings.Repeat("note ", 1<<20)})
	if page := s.await(withKey("letter", key), "This is only the start"); len(page.raw) > 100<<10 {
		t.Errorf("the page has %d bytes", len(page.raw))
	}
	s.await(withKey("edit", key), "too large to edit")
	if size := len(s.ask(withKey("download", key), nil).raw); size < 5<<20 {
		t.Errorf("the download has %d bytes", size)
	}
}

func TestTheDownloadOfACorruptBlobFails(t *testing.T) {
	s := newSystem(t)
	key := s.kill("order-1", Order{Fault: "declined", Scan: databus.FromReader(io.LimitReader(rand.Reader, 3<<20))})
	for blob, err := range s.bus.Store().Walk(t.Context(), layout.BlobRoot) {
		check(t, err)
		check(t, s.bus.Store().PutBytes(t.Context(), blob.Key, make([]byte, blob.Size)))
	}
	response, err := http.Get(s.url + withKey("download", key) + "&blob=/Scan")
	if err == nil {
		defer response.Body.Close()
		_, err = io.Copy(io.Discard, response.Body)
	}
	if err == nil {
		t.Errorf("it ended well, with status %d", response.StatusCode)
	}
}

func TestAnUnreadableLetterCanBeDiscarded(t *testing.T) {
	s := newSystem(t)
	key := s.putLetter(ledger.Letter{Queue: "billing", Time: time.Now()}, &databus.Envelope{ID: "order-1"})
	check(t, s.bus.Store().PutBytes(t.Context(), key, bytes.Repeat([]byte("x"), 10)))
	s.await("letters", "The letter is corrupt")
	s.await(withKey("letter", key), "cannot open this letter")
	s.await(s.confirm(s.ask("propose", url.Values{"action": {"discard"}, "key": {key}})), "Discarded 1 of 1 letter")
	s.has(false)
}

func TestAllLeavesOutLettersInReview(t *testing.T) {
	s := newSystem(t)
	for id, state := range map[string]ledger.State{"dead": ledger.Dead, "looped": ledger.Review} {
		s.putLetter(ledger.Letter{ID: id, Queue: "billing", State: state, Time: time.Now()}, &databus.Envelope{ID: id})
	}
	s.await("letters", "data-complete")
	s.await(s.confirm(s.ask("propose", url.Values{"action": {"discard"}, "scope": {"all"}})), "Discarded 1 of 1 letter")
	s.has(false, "looped")
}
