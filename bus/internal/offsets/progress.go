// Package offsets gives each record of a log its own acknowledgement, where the
// broker keeps only one offset and a short note for each reader. It does no I/O.
//
// A reader tracks the records that it has fetched in a [Window], and finishes
// them in any order. It commits the lowest unfinished offset. The note holds the
// rest of its [Progress]: which later records are unfinished too, and how far
// records may have been delivered. So the log's next reader repeats little, a
// slow record does not stop the window, and a repeat is known to be one.
//
// These must stay true:
//
//   - No commit is past an unfinished record, and no note calls one finished.
//   - A note that is cut short, damaged or ignored causes only repeats.
//   - A record is delivered only once a stored note says that it may have been.
//   - The note is a stored format, which other versions read.
package offsets

import (
	"encoding/base64"
	"encoding/binary"
	"strings"
)

// notePrefix has the format's version. After it come unsigned varints in base64:
// the committed offset, each of Reached less that, and then the lengths of runs
// of offsets from there on, unfinished and finished in turn.
const notePrefix = "claimbus1:"

// Run is the offsets from From up to To, which is not among them.
type Run struct{ From, To int64 }

// Progress is how far a log has been consumed.
type Progress struct {
	// Next is the offset below which all is finished, except Open.
	Next int64
	// Open is sorted, and its runs do not touch.
	Open []Run
	// Reached[n] is the offset below which more than n readers may have
	// delivered a record.
	Reached [3]int64
}

// Lowest is the offset to commit, from which the next reader fetches.
func (p Progress) Lowest() int64 {
	if len(p.Open) > 0 {
		return p.Open[0].From
	}
	return p.Next
}

// Unfinished counts the offsets from start up to end that are not finished.
func (p Progress) Unfinished(start, end int64) int64 {
	n := max(end-max(p.Next, start), 0)
	for _, run := range p.Open {
		n += max(min(run.To, end)-max(run.From, start), 0)
	}
	return n
}

// Note is what to commit beside [Progress.Lowest]. It leaves out the last runs
// where it would be longer than limit, and is empty if nothing fits.
func (p Progress) Note(limit int) string {
	room := base64.RawURLEncoding.DecodedLen(max(limit-len(notePrefix), 0))
	lowest := p.Lowest()
	data := binary.AppendUvarint(nil, uint64(lowest))
	for _, reached := range p.Reached {
		data = binary.AppendUvarint(data, uint64(max(reached-lowest, 0)))
	}
	if len(data) > room {
		return ""
	}
	for i, run := range p.Open {
		finishedTo := p.Next
		if i+1 < len(p.Open) {
			finishedTo = p.Open[i+1].From
		}
		longer := binary.AppendUvarint(data, uint64(run.To-run.From))
		longer = binary.AppendUvarint(longer, uint64(finishedTo-run.To))
		if len(longer) > room {
			break
		}
		data = longer
	}
	return notePrefix + base64.RawURLEncoding.EncodeToString(data)
}

// Read undoes [Progress.Note]. It reports false, and goes by the offset alone,
// for other software's note, or one that was written for another offset.
func Read(committed int64, note string) (Progress, bool) {
	p := Progress{Next: committed}
	numbers := readNumbers(note)
	const header = 1 + len(p.Reached)
	if len(numbers) < header || (len(numbers)-header)%2 != 0 || numbers[0] != committed {
		return p, false
	}
	for n := range p.Reached {
		p.Reached[n] = committed + numbers[1+n]
	}
	for runs := numbers[header:]; len(runs) > 0; runs = runs[2:] {
		p.Open = extend(p.Open, Run{p.Next, p.Next + runs[0]})
		p.Next += runs[0] + runs[1]
	}
	return p, true
}

// readNumbers returns nil for a damaged note. No sum of its numbers overflows.
func readNumbers(note string) []int64 {
	text, ours := strings.CutPrefix(note, notePrefix)
	data, err := base64.RawURLEncoding.DecodeString(text)
	if !ours || err != nil {
		return nil
	}
	var numbers []int64
	for left := uint64(1 << 62); len(data) > 0; {
		number, size := binary.Uvarint(data)
		if size <= 0 || number > left {
			return nil
		}
		left -= number
		numbers = append(numbers, int64(number))
		data = data[size:]
	}
	return numbers
}

// extend adds a run that starts at or after the end of the last.
func extend(runs []Run, run Run) []Run {
	switch last := len(runs) - 1; {
	case run.From >= run.To:
	case last >= 0 && runs[last].To == run.From:
		runs[last].To = run.To
	default:
		runs = append(runs, run)
	}
	return runs
}
