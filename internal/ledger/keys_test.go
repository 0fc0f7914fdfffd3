package ledger

import (
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

func TestEveryKeyFitsAndParses(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.OneOf(rapid.StringN(1, -1, 300), rapid.StringMatching(`[a-z0-9.]{1,200}`))
		hour := rapid.Map(rapid.Int64Range(1, 1_500_000), func(n int64) layout.Hour { return layout.Hour(n) })
		envelope := &databus.Envelope{ID: rapid.String().Draw(t, "id")}
		key := LetterKey{Identity: Identify(databus.Queue(name.Draw(t, "queue")), envelope, rapid.IntRange(0, 1<<16).Draw(t, "generation"))}
		folder := layout.NewFolder(databus.Topic(name.Draw(t, "topic")), hour.Draw(t, "due").End(), databus.MaxRetention)
		if rapid.Bool().Draw(t, "blobs") {
			key.Folder = folder
		}
		if rapid.Bool().Draw(t, "archived") {
			key.ArchivedUntil = hour.Draw(t, "until")
		}
		if got, ok := ParseLetterKey(key.String()); !ok || got != key {
			t.Errorf("ParseLetterKey(%q) = %+v, %v", key, got, ok)
		}
		if got, ok := parseCounterKey(key.counterKey()); !ok || got != key.Identity {
			t.Errorf("parseCounterKey(%q) = %+v, %v", key.counterKey(), got, ok)
		}
		h := hold{folder, hour.Draw(t, "held")}
		if got, ok := parseHoldKey(h.key()); !ok || got != h {
			t.Errorf("parseHoldKey(%q) = %+v, %v", h.key(), got, ok)
		}
	})
}

func TestNearMissesAreNotLetterKeys(t *testing.T) {
	good := sampleKey.String()
	for _, key := range []string{
		"", "dead", "dead/", good + ".tmp", good + "/0", "x/" + good, strings.ToUpper(good),
		strings.Replace(good, "dead/", "archive/", 1),
		strings.Replace(good, "dead/", "archive/", 1) + ".1970-01-01-00",
		strings.Replace(good, "_336h", "", 1),
		strings.Replace(good, sampleKey.Digest, "abc", 1),
		strings.Replace(good, "queue.billing", "queue.../x", 1),
		strings.Replace(good, sampleFolder.String(), "queue.other/inline", 1),
		strings.TrimSuffix(good, "2") + "02",
		strings.TrimSuffix(good, "2") + "-2",
	} {
		if parsed, ok := ParseLetterKey(key); ok {
			t.Errorf("ParseLetterKey(%q) = %+v", key, parsed)
		}
	}
}

// Whatever a parser accepts is a valid key in its own part of the store, since
// the janitor may delete it.
func FuzzKeys(f *testing.F) {
	archived := sampleKey
	archived.ArchivedUntil = layout.HourOf(sampleTime.Add(time.Hour))
	for _, key := range []string{
		sampleKey.String(), archived.String(), LetterKey{Identity: sampleKey.Identity}.String(),
		sampleKey.counterKey(), hold{sampleFolder, sampleFolder.Hour + 1}.key(),
	} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		letter, isLetter := ParseLetterKey(key)
		_, isCounter := parseCounterKey(key)
		_, isHold := parseHoldKey(key)
		for root, accepted := range map[string]bool{
			"dead/": isLetter && !letter.Archived(), "archive/": letter.Archived(), "counters/": isCounter, "holds/": isHold,
		} {
			if accepted && (!strings.HasPrefix(key, root) || blobstore.CheckKey(key) != nil) {
				t.Errorf("%q was taken for a key under %s", key, root)
			}
		}
	})
}
