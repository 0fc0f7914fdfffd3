package hourly

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestMapIsBoundedInTimeAndSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Map[int, bool]
		const last = 3 * MaxEntries
		for key := range last + 1 {
			m.Set(key, true)
		}
		time.Sleep(59 * time.Minute)
		if len(m.entries) > MaxEntries || !m.Has(last) {
			t.Errorf("it holds %d entries, and the last: %v", len(m.entries), m.Has(last))
		}
		time.Sleep(time.Minute)
		if m.Has(last) {
			t.Error("an entry outlasted its hour")
		}
	})
}
