package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"os"
	"os/user"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
)

const (
	// actionRoot is under archive/, the one folder to which both the role for dead
	// letters and the janitor's may write. No letter's key can start with it.
	actionRoot  = archiveRoot + "/actions"
	stampLayout = "2006-01-02/150405.000000000"
	// subjectsPerPart bounds a record. A larger action goes on in further parts.
	subjectsPerPart = 1000
	maxFollowers    = 10_000
	// saveEvery is how much of an action a killed process leaves unrecorded.
	saveEvery = 10 * time.Second
	// saveTimeout keeps a store that is full from holding up a discard.
	saveTimeout = 10 * time.Second
	maxText     = 1000
)

// ActionKind is what was done to messages.
type ActionKind string

// The kinds of action.
const (
	Replayed  ActionKind = "replay"
	Edited    ActionKind = "edit"
	Archived  ActionKind = "archive"
	Discarded ActionKind = "discard"
	Erased    ActionKind = "erase"
)

// Action is the record of one call that changed dead letters or erased messages.
type Action struct {
	Time time.Time `json:"time"`
	// Finished is zero while it runs, and if its process was killed.
	Finished time.Time `json:"finished,omitzero"`
	// By is who the caller said they were.
	By        string     `json:"by"`
	Kind      ActionKind `json:"kind"`
	Selection string     `json:"selection"`
	Done      int        `json:"done"`
	Failed    int        `json:"failed"`
	Error     string     `json:"error,omitempty"`
	// Messages are the first 1,000 that were done.
	Messages []Subject `json:"messages,omitempty"`
	// Followers are the first 10,000 forwarded copies and replies that were erased with them.
	Followers []uuid.UUID `json:"followers,omitempty"`
}

// Subject is a message that was acted on.
type Subject struct {
	ID    string `json:"id"`
	Queue string `json:"queue,omitempty"`
	// UUID is what the keys of an erased message started with.
	UUID uuid.UUID `json:"uuid,omitzero"`
}

// Recorder writes the record of an action. It is for one goroutine. Nothing that
// goes wrong with the record stops the action: [Recorder.Finish] reports it.
type Recorder struct {
	ledger *Ledger
	name   string
	action Action
	part   int
	later  []Subject // of that part, once the first is full
	saved  time.Time
	lost   error // of a full part
	err    error // of the last save
}

// StartAction records that an action begins. By defaults to user@host.
func (l *Ledger) StartAction(ctx context.Context, a Action) *Recorder {
	a.Time = time.Now().UTC()
	a.By = clip(cmp.Or(a.By, LocalUser()))
	a.Selection = clip(a.Selection)
	name := actionRoot + "/" + a.Time.Format(stampLayout) + "-" + strings.ToLower(rand.Text()[:10])
	r := &Recorder{ledger: l, name: name, action: a}
	r.save(ctx)
	return r
}

// LocalUser names this process's user, as user@host.
func LocalUser() string {
	name := "uid " + strconv.Itoa(os.Getuid()) // a container's user may have no name
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}

func clip(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "…"
}

// Add records what became of one message.
func (r *Recorder) Add(ctx context.Context, s Subject, failure error) {
	if failure != nil {
		r.action.Failed++
		return
	}
	r.action.Done++
	s.ID = clip(s.ID)
	if r.part == 0 {
		r.action.Messages = append(r.action.Messages, s)
	} else {
		r.later = append(r.later, s)
	}
	switch {
	case r.action.Done%subjectsPerPart == 0:
		r.save(ctx)
		if r.part > 0 {
			r.lost = cmp.Or(r.lost, r.err)
		}
		r.part++
		r.later = nil
	case r.err == nil && time.Since(r.saved) > saveEvery:
		r.save(ctx)
	}
}

// AddFollower records a message that is erased because of another.
func (r *Recorder) AddFollower(message uuid.UUID) {
	if len(r.action.Followers) < maxFollowers {
		r.action.Followers = append(r.action.Followers, message)
	}
}

// Finish records how the action ended, and returns why the record is not whole.
func (r *Recorder) Finish(ctx context.Context, failure error) error {
	r.action.Finished = time.Now().UTC()
	if failure != nil {
		r.action.Error = clip(failure.Error())
	}
	r.save(ctx)
	return cmp.Or(r.lost, r.err)
}

func (r *Recorder) save(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	r.saved = time.Now()
	r.err = r.ledger.write(ctx, partKey(r.name, 0), r.action)
	if r.err == nil && len(r.later) > 0 {
		r.err = r.ledger.write(ctx, partKey(r.name, r.part), Action{Time: r.action.Time, Messages: r.later})
	}
}

func partKey(name string, part int) string { return fmt.Sprintf("%s.%d", name, part) }

type actionKey struct {
	name string
	time time.Time
	part int
}

func parseActionKey(key string) (actionKey, bool) {
	name, number := cutLast(key, '.')
	stamp, _ := cutLast(strings.TrimPrefix(name, actionRoot+"/"), '-')
	at, badTime := time.Parse(stampLayout, stamp)
	part, badPart := strconv.Atoi(number)
	return actionKey{name, at, part}, badTime == nil && badPart == nil && partKey(name, part) == key
}

// Actions yields the records, newest first. Of one that cannot be read it yields
// the Time and an error, and goes on. It stops after an error with no Time.
func (l *Ledger) Actions(ctx context.Context) iter.Seq2[Action, error] {
	return func(yield func(Action, error) bool) {
		for key, err := range l.actionKeys(ctx) {
			var a Action
			if err == nil && key.part > 0 {
				continue
			} else if err == nil {
				a, err = l.readAction(ctx, key)
			}
			if !errors.Is(err, blobstore.ErrNotFound) && !yield(a, err) {
				return
			}
		}
	}
}

// ActionsOn is [Ledger.Actions] for those that were done to a message. Their
// Messages has only that one.
func (l *Ledger) ActionsOn(ctx context.Context, id string) iter.Seq2[Action, error] {
	return func(yield func(Action, error) bool) {
		for key, err := range l.actionKeys(ctx) {
			var a Action
			if err == nil {
				a, err = l.readAction(ctx, key)
			}
			subjects := slices.DeleteFunc(a.Messages, func(s Subject) bool { return s.ID != id })
			if err == nil && len(subjects) == 0 {
				continue
			}
			if err == nil && key.part > 0 {
				a, err = l.readAction(ctx, actionKey{name: key.name, time: key.time})
			}
			a.Messages = subjects
			if !errors.Is(err, blobstore.ErrNotFound) && !yield(a, err) {
				return
			}
		}
	}
}

// WasErased reports whether an erasure that began after a time took a message.
func (l *Ledger) WasErased(ctx context.Context, message uuid.UUID, since time.Time) (bool, error) {
	for key, err := range l.actionKeys(ctx) {
		if err != nil || key.time.Before(since) {
			return false, err
		}
		a, err := l.readAction(ctx, key)
		if ctx.Err() != nil || errors.Is(err, blobstore.ErrDenied) || errors.Is(err, blobstore.ErrUnavailable) {
			return false, err
		}
		// One that is damaged, or has another key, hides no other.
		if slices.Contains(a.Followers, message) || slices.ContainsFunc(a.Messages, func(s Subject) bool { return s.UUID == message }) {
			return true, nil
		}
	}
	return false, nil
}

func (l *Ledger) readAction(ctx context.Context, key actionKey) (a Action, err error) {
	if err := l.read(ctx, partKey(key.name, key.part), &a); err != nil {
		return Action{Time: key.time}, err
	}
	return a, nil
}

// actionKeys lists one day at a time, newest first.
func (l *Ledger) actionKeys(ctx context.Context) iter.Seq2[actionKey, error] {
	return func(yield func(actionKey, error) bool) {
		days, err := l.days(ctx, actionRoot)
		if err != nil {
			yield(actionKey{}, err)
			return
		}
		for _, day := range slices.Backward(days) {
			var keys []actionKey
			for listed, err := range parsed(l.store.List(ctx, day.Key), parseActionKey) {
				if err != nil {
					yield(actionKey{}, err)
					return
				}
				keys = append(keys, listed.Parsed)
			}
			slices.SortFunc(keys, func(a, b actionKey) int { return cmp.Compare(b.name, a.name) })
			for _, key := range keys {
				if ctx.Err() != nil {
					yield(actionKey{}, ctx.Err())
					return
				}
				if !yield(key, nil) {
					return
				}
			}
		}
	}
}

// days lists, oldest first, what in a folder is named after a day.
func (l *Ledger) days(ctx context.Context, dir string) (days []Listed[time.Time], err error) {
	parseDay := func(key string) (time.Time, bool) {
		day, err := time.Parse(time.DateOnly, path.Base(key))
		return day, err == nil
	}
	for day, err := range parsed(l.store.List(ctx, dir), parseDay) {
		if err != nil {
			return nil, err
		}
		days = append(days, day)
	}
	slices.SortFunc(days, func(a, b Listed[time.Time]) int { return a.Parsed.Compare(b.Parsed) })
	return days, nil
}
