package ledger

import (
	"context"
	"errors"
	"iter"
	"path"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

// Signs of life and notes of new queues only inform: they keep no blob. They are
// under marks/, which every role may write. Only the janitor deletes them.
const (
	signRoot    = markRoot + "/alive"
	createdRoot = markRoot + "/created"

	// SignEvery is how often a running instance renews its sign.
	SignEvery = 10 * time.Minute
	// SignLasts is how long a sign counts. It allows for one failed write.
	SignLasts = 25 * time.Minute
)

// Sign says that an instance of an endpoint, or an outbox's relay, was running.
type Sign struct {
	// Name is the queue's or the outbox's, in full. A key may have only its start.
	Name    string    `json:"name"`
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	Stopped bool      `json:"stopped,omitzero"`
	// Handled and Failed count from the start. Their rates, a second, are of the
	// time since the sign before.
	Handled     int64   `json:"handled,omitzero"`
	Failed      int64   `json:"failed,omitzero"`
	HandledRate float64 `json:"handledRate,omitzero"`
	FailedRate  float64 `json:"failedRate,omitzero"`
	Paused      bool    `json:"paused,omitzero"`
	BreakerOpen bool    `json:"breakerOpen,omitzero"`
	Error       string  `json:"error,omitempty"` // why it cannot work
	// Waiting and Oldest are an outbox's backlog.
	Waiting int64     `json:"waiting,omitzero"`
	Oldest  time.Time `json:"oldest,omitzero"`
}

// PutSign replaces the sign of an instance, which is named by a digest.
func (l *Ledger) PutSign(ctx context.Context, holder Holder, instance string, s Sign) error {
	s.Error = clip(s.Error)
	return l.writePlain(ctx, signRoot+"/"+string(holder)+"/"+instance, s)
}

// Signs lists the signs, with their holders. A sign's time is when the store took it.
func (l *Ledger) Signs(ctx context.Context) iter.Seq2[Listed[Holder], error] {
	return parsed(l.store.Walk(ctx, signRoot), func(key string) (Holder, bool) {
		holder, instance, _ := strings.Cut(strings.TrimPrefix(key, signRoot+"/"), "/")
		return Holder(holder), layout.IsDigest(instance)
	})
}

// Sign reads a listed sign, and reports whether it is still there and sound.
func (l *Ledger) Sign(ctx context.Context, listed Listed[Holder]) (s Sign, found bool, err error) {
	err = l.read(ctx, listed.Key, &s)
	if errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, databus.ErrCorrupt) || errors.Is(err, databus.ErrNewerFormat) {
		return Sign{}, false, nil
	}
	return s, err == nil, err
}

// NoteCreated records that a sender found a queue missing and created it. Where a
// broker lists no queues, nothing else shows one whose name was mistyped.
func (l *Ledger) NoteCreated(ctx context.Context, queue databus.Destination) error {
	return l.store.PutBytes(ctx, createdRoot+"/"+string(queue), nil)
}

// Created lists the queues of [Ledger.NoteCreated].
func (l *Ledger) Created(ctx context.Context) iter.Seq2[Listed[databus.Destination], error] {
	return parsed(l.store.List(ctx, createdRoot), func(key string) (databus.Destination, bool) {
		return layout.ParseDestination(path.Base(key))
	})
}
