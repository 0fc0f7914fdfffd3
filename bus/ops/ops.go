// Package ops answers the questions of whoever is on call: is anything wrong, what
// is in the queues and who reads them, what fills the store, where is a message,
// and who changed what. The commands and the console are built on it.
//
// It needs the store. Without a broker, or while that is down, it answers what the
// store can tell, and says "unknown" for the rest. Listings are streamed, so memory
// does not grow with the number of blobs or letters.
//
// Names and errors in its results come from messages and other processes: escape
// them before they reach a terminal or a page.
package ops

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
)

// parallel is how many folders or queues are read at once.
const parallel = 8

// Config says what to look at. It needs a Store or a Bus.
type Config struct {
	// Bus gives the settings below that are not set. [System.Doctor] and
	// [System.Send] need one.
	Bus   *bus.Bus
	Store *blobstore.Store
	// Cipher opens encrypted letters, attempts and actions.
	Cipher codec.Cipher
	// Transport is asked for the queues' depths.
	Transport transport.Transport
}

// System is one store, with its broker. It is safe for concurrent use.
type System struct {
	config  Config
	ledger  *ledger.Ledger
	letters *deadletter.Box
}

// New does no I/O.
func New(config Config) (*System, error) {
	var reading databus.Config
	if b := config.Bus; b != nil {
		reading = b.DataBus().Config()
		if config.Transport == nil {
			config.Transport = b.Transport()
		}
	}
	config.Store = cmp.Or(config.Store, reading.Store)
	if config.Store == nil {
		return nil, errors.New("ops needs a Store or a Bus")
	}
	reading.Store = config.Store
	if config.Cipher != nil {
		reading.Cipher = config.Cipher
	}
	letters, err := deadletter.New(reading)
	if err != nil {
		return nil, err
	}
	return &System{config: config, ledger: ledger.New(reading.Store, reading.Cipher), letters: letters}, nil
}

// Of returns the system that a bus is part of.
func Of(b *bus.Bus) *System {
	s, _ := New(Config{Bus: b}) // the bus has checked the config
	return s
}

// Letters returns the dead letters, to list, correct, replay, archive or discard.
func (s *System) Letters() *deadletter.Box { return s.letters }

// Bus returns [Config.Bus], which may be nil.
func (s *System) Bus() *bus.Bus { return s.config.Bus }

// Store returns the blob store.
func (s *System) Store() *blobstore.Store { return s.config.Store }

type (
	// Amount is a Count of objects, and their size in Bytes.
	Amount = janitor.Amount
	// Sweep is the record of a janitor's run: when it Started and Finished, its
	// DeletedBlobs, DeletedBytes, HeldBlobs, HeldBytes and number of Errors.
	Sweep = ledger.Sweep
	// Action is the record of a replay, edit, archive, discard or erasure: its Time,
	// when it Finished, By whom, its Kind and Selection, how many were Done and how
	// many Failed, its Error, and the first 1,000 Messages.
	Action = ledger.Action
	// Point is the DeadLetters, HeldBytes and StoredBytes at a Time. StoredBytes is
	// nil if it was not measured.
	Point = ledger.Point
)

// Actions yields the actions of the last 90 days, newest first. Of one that cannot
// be read it yields the Time and an error, and goes on. An error with no Time is the last.
func (s *System) Actions(ctx context.Context) iter.Seq2[Action, error] { return s.ledger.Actions(ctx) }

// History returns at most a point an hour, oldest first, for up to 90 days.
func (s *System) History(ctx context.Context, since time.Time) ([]Point, error) {
	return s.ledger.History(ctx, since)
}

// Remember adds a point to the history, in the place of any other of its hour.
func (s *System) Remember(ctx context.Context, p Point) error { return s.ledger.AddPoint(ctx, p) }

func add(a *Amount, other Amount) {
	a.Count += other.Count
	a.Bytes += other.Bytes
}

// earlier is the earlier of two times, of which a zero one does not count.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
