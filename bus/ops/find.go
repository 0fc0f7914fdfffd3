package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// maxErrors bounds what is said of records that cannot be read.
const maxErrors = 20

// Found is every trace of a message.
type Found struct {
	ID string `json:"id"`
	// Whereabouts says, in sentences, what follows from the rest.
	Whereabouts []string            `json:"whereabouts"`
	Blobs       []Blob              `json:"blobs"`
	Attempts    []Attempts          `json:"attempts"`
	Letters     []deadletter.Letter `json:"letters"`
	Actions     []Action            `json:"actions"` // the newest first
	// Errors describes the first 20 records that could not be read.
	Errors []string `json:"errors"`
}

// Any reports whether there is a trace.
func (f Found) Any() bool { return len(f.Blobs)+len(f.Attempts)+len(f.Letters)+len(f.Actions) > 0 }

// Blob is a part of a message that is in the store.
type Blob struct {
	Key         string              `json:"key"`
	Destination databus.Destination `json:"destination"`
	Size        int64               `json:"size"`
	Stored      time.Time           `json:"stored"`
	// Expires is the earliest that it goes.
	Expires time.Time `json:"expires"`

	folder databus.Folder
}

// Attempts is what a message has been through at an endpoint that has not finished with it.
type Attempts struct {
	Queue   string `json:"queue"`
	Replays int    `json:"replays"`
	Failed  int    `json:"failed"`
	Crashes int    `json:"crashes"`
	// Due is when its last retry was to arrive.
	Due      time.Time        `json:"due,omitzero"`
	Updated  time.Time        `json:"updated"`
	Failures []ledger.Failure `json:"failures"`
}

// Find looks for a message in the whole store, which means listing every blob.
// progress, if not nil, hears of each folder, one at a time. No broker can be
// searched without taking its messages, so that is only asked for depths.
func (s *System) Find(ctx context.Context, id string, progress func(foldersRead, folders int)) (Found, error) {
	f := Found{ID: id, Blobs: []Blob{}, Attempts: []Attempts{}, Letters: []deadletter.Letter{}, Actions: []Action{}, Errors: []string{}}
	if id == "" {
		return f, errors.New("the ID is empty")
	}
	if err := s.findBlobs(ctx, &f, progress); err != nil {
		return f, err
	}
	// In the direction that a message moves, so that one on its way is not missed.
	for _, find := range []func(context.Context, *Found) error{s.findAttempts, s.findLetters, s.findActions, s.locate} {
		if err := find(ctx, &f); err != nil {
			return f, err
		}
	}
	return f, nil
}

func (f *Found) unreadable(err error) {
	if len(f.Errors) < maxErrors {
		f.Errors = append(f.Errors, err.Error())
	}
}

func (s *System) findBlobs(ctx context.Context, f *Found, progress func(foldersRead, folders int)) error {
	folders, err := s.folders(ctx)
	if err != nil {
		return err
	}
	wanted, read := databus.MessageUUID(f.ID), 0
	err = s.scan(ctx, folders, func(folder databus.Folder, message uuid.UUID, blob blobstore.Entry) {
		if message == wanted {
			f.Blobs = append(f.Blobs, Blob{
				Key: blob.Key, Destination: folder.Destination, Size: blob.Size, Stored: blob.Modified.UTC(),
				Expires: retentionEnds(folder), folder: folder,
			})
		}
	}, func() {
		read++
		if progress != nil {
			progress(read, len(folders))
		}
	})
	slices.SortFunc(f.Blobs, func(a, b Blob) int { return cmp.Compare(a.Key, b.Key) })
	return err
}

func (s *System) findAttempts(ctx context.Context, f *Found) error {
	wanted := databus.MessageUUID(f.ID)
	for listed, err := range s.ledger.Counters(ctx) {
		if err != nil {
			return err
		}
		if listed.Parsed.Message != wanted {
			continue
		}
		c, found, err := s.ledger.Counter(ctx, listed.Parsed)
		if err != nil {
			f.unreadable(err)
		} else if found {
			queue, _ := listed.Parsed.Endpoint.Name()
			f.Attempts = append(f.Attempts, Attempts{
				Queue: queue, Replays: listed.Parsed.Generation, Failed: c.Attempts, Crashes: c.Crashes,
				Due: c.Due, Updated: listed.Modified.UTC(), Failures: c.Failures,
			})
		}
	}
	return nil
}

func (s *System) findLetters(ctx context.Context, f *Found) error {
	for letter, err := range s.letters.List(ctx, deadletter.Filter{IDs: []string{f.ID}}) {
		if _, isLetter := errors.AsType[*deadletter.UnreadableError](err); isLetter {
			f.unreadable(err)
		} else if err != nil {
			return err
		} else {
			f.Letters = append(f.Letters, letter)
		}
	}
	return nil
}

func (s *System) findActions(ctx context.Context, f *Found) error {
	for action, err := range s.ledger.ActionsOn(ctx, f.ID) {
		switch {
		case isDown(err) || ctx.Err() != nil:
			return cmp.Or(ctx.Err(), err)
		case err != nil:
			f.unreadable(err)
		default:
			f.Actions = append(f.Actions, action)
		}
	}
	return nil
}
