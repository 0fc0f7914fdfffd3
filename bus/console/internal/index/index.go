// Package index keeps a summary of every dead letter in memory, so that a page
// or a search makes no store call.
//
// A pass lists the store, reads the letters that are new or rewritten, and drops
// those that are gone. Passes run in the background, one at a time, and only when
// somebody looks. What is read so far can be searched while a pass runs.
//
// What a search reads of a [Letter] never changes, nor does a slice that [Index.Letters]
// has returned, so readers need no lock. Memory is bounded whatever the letters
// say: see the limits below.
package index

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	// MaxLetters is the most that an index holds.
	MaxLetters = 250_000
	// maxCauses is how many error patterns are told apart.
	maxCauses = 10_000
	// textBudget is the bytes of errors and headers that are kept whole.
	textBudget = 32 << 20
	// readers is how many letters are read at once.
	readers = 32
	// minRest is the least time from one pass to the next.
	minRest = 2 * time.Second
)

// Listing lists the dead letters, or the archive.
type Listing func(context.Context) iter.Seq2[ledger.Listed[ledger.LetterKey], error]

// Index is the letters of one listing. It is safe for concurrent use.
type Index struct {
	life    context.Context
	records *ledger.Ledger
	list    Listing

	mu       sync.Mutex
	byKey    map[string]*slot
	sorted   []*Letter
	added    []*Letter // since sorted was made
	changed  bool      // likewise
	causes   map[deadletter.Cause]*sharedCause
	textSize int
	progress Progress
	pass     int           // the number of the latest
	done     chan struct{} // closed when the latest pass ends
	restEnds time.Time
	stale    bool // something changed after the latest pass began
}

type slot struct {
	letter *Letter
	pass   int // the last that listed it
}

type sharedCause struct {
	deadletter.Cause
	letters int
}

// Progress says how far the index can be trusted.
type Progress struct {
	// Running says that a pass is under way, and Listing that it may find more.
	Running, Listing bool
	// Found letters were new to the latest pass, and Read of them are in the index.
	Found, Read int
	// Updated is when the last whole pass began. It is zero before the first.
	Updated time.Time
	// ListingTook is how long the last pass took to list the store.
	ListingTook time.Duration
	// Overflow is how many letters were left out, past [MaxLetters].
	Overflow int
	// Err is what ended the last pass early.
	Err error
}

// Complete reports whether every letter has been read once.
func (p Progress) Complete() bool { return !p.Updated.IsZero() }

// New returns an empty index, which reads until life ends.
func New(life context.Context, records *ledger.Ledger, list Listing) *Index {
	return &Index{life: life, records: records, list: list, byKey: map[string]*slot{}, causes: map[deadletter.Cause]*sharedCause{}}
}

// Wait returns once no pass is running. Call it after life has ended.
func (x *Index) Wait() {
	x.mu.Lock()
	done := x.done
	x.mu.Unlock()
	if done != nil {
		<-done
	}
}

// Refresh starts a pass if one is due. The channel is closed once none is running.
func (x *Index) Refresh() <-chan struct{} {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.progress.Running && (x.stale || time.Now().After(x.restEnds)) {
		x.pass++
		x.stale = false
		x.done = make(chan struct{})
		x.progress = Progress{Running: true, Listing: true, Updated: x.progress.Updated, ListingTook: x.progress.ListingTook, Err: x.progress.Err}
		go x.run(x.done)
	}
	return x.done
}

// Progress returns how far the reading is.
func (x *Index) Progress() Progress {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.progress
}

// Letters returns what has been read, the newest first.
func (x *Index) Letters() ([]*Letter, Progress) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.changed {
		x.sorted = merge(x.sorted, x.added)
		x.added = nil
		x.changed = false
	}
	return x.sorted, x.progress
}

// merge makes a new slice without the letters that were removed. It sorts only
// those that were added, so that one more letter does not slow a page.
func merge(sorted, added []*Letter) []*Letter {
	slices.SortFunc(added, newestFirst)
	merged := make([]*Letter, 0, len(sorted)+len(added))
	for _, next := range added {
		before, _ := slices.BinarySearchFunc(sorted, next, newestFirst)
		merged = append(merged, sorted[:before]...)
		merged = append(merged, next)
		sorted = sorted[before:]
	}
	return slices.DeleteFunc(append(merged, sorted...), func(l *Letter) bool { return l.removed })
}

func newestFirst(a, b *Letter) int {
	if a.died != b.died {
		return cmp.Compare(b.died, a.died)
	}
	return cmp.Compare(a.Key, b.Key)
}

// Forget drops a letter that the caller has removed from the store.
func (x *Index) Forget(key string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.remove(key)
}

// Invalidate makes a pass due at once.
func (x *Index) Invalidate() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stale = true
}

func (x *Index) run(done chan<- struct{}) {
	defer close(done)
	began := time.Now()
	ctx, stop := context.WithCancelCause(x.life)
	defer stop(nil)

	// The listing runs far ahead of the reading, so that progress has a total.
	unread := make(chan unreadLetter, MaxLetters/2)
	var reading sync.WaitGroup
	for range readers {
		reading.Go(func() {
			for next := range unread {
				if ctx.Err() != nil {
					continue
				}
				if err := x.read(ctx, next); err != nil {
					stop(err)
				}
			}
		})
	}
	if err := x.findNew(ctx, unread); err != nil {
		stop(err)
	}
	listingTook := time.Since(began)
	close(unread)
	reading.Wait()

	x.mu.Lock()
	x.progress.Running = false
	x.progress.Listing = false
	x.progress.ListingTook = listingTook
	x.progress.Err = context.Cause(ctx)
	if x.progress.Err == nil {
		x.progress.Updated = began
	}
	x.restEnds = time.Now().Add(minRest)
	if x.progress.Err == nil { // an open page must not keep a large store listing all the time
		x.restEnds = x.restEnds.Add(4 * listingTook)
	}
	x.mu.Unlock()
	x.Letters() // sorts now, so that no page has to
}

type unreadLetter struct {
	key      string
	modified int64
}

// findNew lists the store, passes on what must be read, and drops what is gone.
func (x *Index) findNew(ctx context.Context, unread chan<- unreadLetter) error {
	for listed, err := range x.list(ctx) {
		if err != nil {
			return err
		}
		if key := listed.Parsed; key.Archived() && time.Now().After(key.ArchivedUntil.End()) {
			continue
		}
		if x.needsReading(listed.Entry) {
			unread <- unreadLetter{key: listed.Key, modified: listed.Modified.UnixNano()}
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.progress.Listing = false
	for key, s := range x.byKey {
		if s.pass != x.pass {
			x.remove(key)
		}
	}
	return nil
}

func (x *Index) needsReading(entry blobstore.Entry) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	s, known := x.byKey[entry.Key]
	if known {
		s.pass = x.pass
		if s.letter.modified == entry.Modified.UnixNano() {
			return false
		}
	} else if len(x.byKey)+x.progress.Found-x.progress.Read >= MaxLetters {
		x.progress.Overflow++
		return false
	}
	x.progress.Found++
	return true
}

// read adds a letter. It fails only if the store does, since then the rest would too.
func (x *Index) read(ctx context.Context, next unreadLetter) error {
	key, _ := ledger.ParseLetterKey(next.key) // the listing has parsed it
	record, headers, err := x.records.LetterWithHeaders(ctx, key)
	if ctx.Err() != nil || errors.Is(err, blobstore.ErrUnavailable) || errors.Is(err, blobstore.ErrDenied) {
		return err
	}
	if err != nil {
		record = describeUnreadable(key, time.Unix(0, next.modified), err)
	}
	letter, cause := summarize(next, record, headers)

	x.mu.Lock()
	defer x.mu.Unlock()
	x.progress.Read++
	x.remove(letter.Key)
	if !errors.Is(err, blobstore.ErrNotFound) {
		x.add(letter, cause)
	}
	return nil
}

func (x *Index) add(letter *Letter, cause deadletter.Cause) {
	if x.causes[cause] == nil && len(x.causes) >= maxCauses {
		cause.Pattern = OtherErrors
	}
	if x.causes[cause] == nil {
		x.causes[cause] = &sharedCause{Cause: cause}
	}
	shared := x.causes[cause]
	shared.letters++
	letter.Cause = &shared.Cause
	if x.textSize+letter.textSize() > textBudget {
		letter.shortenText()
	}
	x.textSize += letter.textSize()
	x.byKey[letter.Key] = &slot{letter: letter, pass: x.pass}
	x.added = append(x.added, letter)
	x.changed = true
}

func (x *Index) remove(key string) {
	s, known := x.byKey[key]
	if !known {
		return
	}
	shared := x.causes[*s.letter.Cause]
	shared.letters--
	if shared.letters == 0 {
		delete(x.causes, shared.Cause)
	}
	x.textSize -= s.letter.textSize()
	delete(x.byKey, key)
	s.letter.removed = true
	x.changed = true
}
