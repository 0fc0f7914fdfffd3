package offsets

import (
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestReadersLoseNothing has one reader after another work through a log with gaps.
// Each finishes records in any order, commits when it likes, and may crash.
func TestReadersLoseNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var log []int64
		for i, gap := range rapid.SliceOfN(rapid.Int64Range(0, 2), 1, 60).Draw(t, "gaps") {
			log = append(log, gap)
			if i > 0 {
				log[i] += log[i-1] + 1
			}
		}
		limit := rapid.SampledFrom([]int{20, 24, 30, 4096}).Draw(t, "note limit")
		var (
			committed int64
			note      string
			finished  = map[int64]bool{}
			stored    = map[int64]bool{} // finished by the last commit
			readers   = map[int64]int{}  // that have delivered it

			window    *Window
			unfetched []int64
			fetched   map[int64]bool // unfinished, and whether it is delivered
			claimed   int64
		)
		takeOver := func(*rapid.T) {
			progress, _ := Read(committed, note)
			window = Resume(progress)
			unfetched = slices.DeleteFunc(slices.Clone(log), func(offset int64) bool { return offset < committed })
			fetched = map[int64]bool{}
			claimed = 0
			for _, offset := range log {
				if open := progress.Unfinished(offset, offset+1) == 1; !open && !finished[offset] {
					t.Fatalf("record %d is lost to %+v", offset, progress)
				}
			}
		}
		choose := func(t *rapid.T, delivered bool) int64 {
			offsets := slices.DeleteFunc(slices.Sorted(maps.Keys(fetched)), func(offset int64) bool {
				return fetched[offset] != delivered || offset >= claimed
			})
			if len(offsets) == 0 {
				t.Skip("there is no such record")
			}
			return rapid.SampledFrom(offsets).Draw(t, "offset")
		}
		takeOver(t)
		t.Repeat(map[string]func(*rapid.T){
			"crash": takeOver,
			"fetch": func(t *rapid.T) {
				n := rapid.IntRange(0, len(unfetched)).Draw(t, "records")
				for _, offset := range unfetched[:n] {
					switch unfinished := window.Add(offset); {
					case !unfinished && !finished[offset]:
						t.Fatalf("record %d is skipped", offset)
					case unfinished && stored[offset] && limit == 4096:
						t.Fatalf("record %d comes again, though a whole note had it as finished", offset)
					case unfinished:
						fetched[offset] = false
					}
				}
				unfetched = unfetched[n:]
			},
			"deliver": func(t *rapid.T) {
				offset := choose(t, false)
				if earlier, exact := window.Earlier(offset); exact && earlier < readers[offset] {
					t.Fatalf("record %d had %d readers, and %d are counted", offset, readers[offset], earlier)
				}
				fetched[offset] = true
				readers[offset]++
			},
			"finish": func(t *rapid.T) {
				offset := choose(t, true)
				window.Finish(offset)
				finished[offset] = true
				delete(fetched, offset)
			},
			"commit": func(t *rapid.T) {
				claimed = max(claimed, rapid.Int64Range(0, 200).Draw(t, "claim"))
				progress := window.Progress(claimed)
				committed = progress.Lowest()
				note = progress.Note(limit)
				if len(note) > limit {
					t.Fatalf("the note has %d bytes", len(note))
				}
				for _, offset := range log {
					if offset < committed && !finished[offset] {
						t.Fatalf("the commit %d is past record %d", committed, offset)
					}
					stored[offset] = progress.Unfinished(offset, offset+1) == 0
					if offset < window.Fetched() && !stored[offset] && !slices.Contains(slices.Collect(maps.Keys(fetched)), offset) {
						t.Fatalf("record %d is finished, and %+v does not say so", offset, progress)
					}
				}
			},
		})
	})
}

func TestASlowRecordFillsNoWindow(t *testing.T) {
	const count = 1_000_000
	w := Resume(Progress{})
	w.Add(0)
	for offset := int64(1); offset < count; offset++ {
		w.Add(offset)
		w.Finish(offset)
	}
	got, _ := Read(0, w.Progress(count).Note(40))
	if want := (Progress{Next: count, Open: []Run{{0, 1}}, Reached: [3]int64{count}}); !reflect.DeepEqual(got, want) || cap(w.slots) > 8 {
		t.Errorf("got %+v with room for %d slots, want %+v", got, cap(w.slots), want)
	}
}

// The note is a stored format.
func TestNoteOfVersion1(t *testing.T) {
	const note = "claimbus1:ZMgBAwACAwEO"
	want := Progress{Next: 120, Open: []Run{{100, 102}, {105, 106}}, Reached: [3]int64{300, 103, 100}}
	if got, ours := Read(100, note); !ours || !reflect.DeepEqual(got, want) || want.Note(4096) != note {
		t.Errorf("read %+v, %t; wrote %q", got, ours, want.Note(4096))
	}
	for _, other := range []string{"", "a member's ID", note[:len(note)-1], note + "!", "claimbus2:" + note[10:], "claimbus1:ZP___________wEAAA"} {
		if got, ours := Read(100, other); ours || !reflect.DeepEqual(got, Progress{Next: 100}) {
			t.Errorf("%q reads as %+v, %t", other, got, ours)
		}
	}
	if got, ours := Read(50, note); ours || got.Next != 50 {
		t.Errorf("a note that was carried over to another offset reads as %+v, %t", got, ours)
	}
}

func TestHistoryNeverPassesARecord(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var history History[int]
		arrivals := make([][]time.Time, 2) // by log and offset
		consumed := make([]int, 2)
		now := time.Unix(0, 0)
		for range rapid.IntRange(1, 3*maxSightings).Draw(t, "probes") {
			left, empty := map[int]Run{}, true
			for log := range arrivals {
				for range rapid.IntRange(0, 3).Draw(t, "sent") {
					arrivals[log] = append(arrivals[log], now.Add(time.Second))
				}
				consumed[log] = min(consumed[log]+rapid.IntRange(0, 2).Draw(t, "consumed"), len(arrivals[log]))
				if len(arrivals[log]) > 0 { // a log may turn up late
					left[log] = Run{int64(consumed[log]), int64(len(arrivals[log]))}
				}
				empty = empty && consumed[log] == len(arrivals[log])
			}
			now = now.Add(time.Minute)
			caughtUp := history.CaughtUp(now, left)
			for log, times := range arrivals {
				if rest := times[consumed[log]:]; len(rest) > 0 && rest[0].Before(caughtUp) {
					t.Fatalf("caught up to %v, with a record from %v left", caughtUp, rest[0])
				}
			}
			if empty && !caughtUp.Equal(now) || len(history.sightings) > maxSightings {
				t.Fatalf("caught up to %v at %v, with %d sightings", caughtUp, now, len(history.sightings))
			}
		}
	})
}

func TestHistoryFollowsALogThatIsNeverEmpty(t *testing.T) {
	var history History[int]
	for minute := range int64(500) {
		got := history.CaughtUp(time.Unix(60*minute, 0), map[int]Run{0: {minute, minute + 2}})
		if want := time.Unix(60*(minute-2), 0); minute >= 2 && !got.Equal(want) {
			t.Fatalf("caught up to %v, want %v", got, want)
		}
	}
}
