package index

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	// ShortText is the bytes of an error that a list shows. It is also what can be
	// searched of an error, and of the headers, once the index's budget is spent.
	ShortText = 160
	// OtherErrors is the pattern of letters past the most that are told apart.
	OtherErrors = "(other errors)"
	// Unopened is the reason given to a letter that the index could not read.
	Unopened = "cannot-be-opened"
)

// Letter is what a list shows of a dead letter, and what a search looks in.
type Letter struct {
	*deadletter.Cause // shared by the letters that have it
	Key, ID           string
	Error             string // its start
	Attempts          int32

	shortened bool
	removed   bool  // guarded by the index's lock
	died      int64 // in Unix microseconds
	read      int64 // in Unix nanoseconds, by our clock
	modified  int64 // in Unix nanoseconds, by the store's clock
	// These are in lower case. headers has a "name: value" on each line.
	lowerID, lowerError, headers string
}

// Died is when the endpoint gave up.
func (l *Letter) Died() time.Time { return time.UnixMicro(l.died) }

// ReadAfter reports whether the index first met the letter after t.
func (l *Letter) ReadAfter(t time.Time) bool { return l.read >= t.UnixNano() }

// summarize copies what it keeps, so that the rest can be freed.
func summarize(from unreadLetter, record ledger.Letter, headers map[string]string) (*Letter, deadletter.Cause) {
	var lines strings.Builder
	for _, name := range slices.Sorted(maps.Keys(wire.UserHeaders(headers))) {
		lines.WriteString(name + ": " + headers[name] + "\n")
	}
	letter := &Letter{
		Key: from.key, ID: start(record.ID, 255), Error: start(record.Error, ShortText), Attempts: int32(record.Attempts),
		died: record.Time.UnixMicro(), read: time.Now().UnixNano(), modified: from.modified,
		lowerError: strings.ToLower(record.Error), headers: strings.Clone(strings.ToLower(lines.String())),
	}
	letter.lowerID = strings.ToLower(letter.ID)
	return letter, deadletter.Cause{
		Endpoint: record.Queue, Type: start(record.Type, 255), State: record.State, Reason: record.Reason, Pattern: deadletter.Mask(record.Error),
	}
}

// describeUnreadable says what the key says, so that the letter can be found and discarded.
func describeUnreadable(key ledger.LetterKey, stored time.Time, err error) ledger.Letter {
	problem := "The letter is corrupt."
	switch {
	case errors.Is(err, codec.ErrUnknownKey):
		problem = "The letter is encrypted with a key that the console does not have."
	case errors.Is(err, databus.ErrNewerFormat):
		problem = "The letter was written by a newer release."
	}
	queue := strings.TrimPrefix(string(key.Endpoint), "queue.")
	return ledger.Letter{ID: key.Message.String(), Queue: queue, State: ledger.Review, Time: stored, Reason: Unopened, Error: problem}
}

func (l *Letter) textSize() int { return len(l.lowerError) + len(l.headers) }

func (l *Letter) shortenText() {
	l.shortened = len(l.lowerError) > ShortText || len(l.headers) > ShortText
	l.lowerError = start(l.lowerError, ShortText)
	l.headers = start(l.headers, ShortText)
}

// start returns text, or a copy of its first bytes.
func start(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size-len("…")], "") + "…"
}
