package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus/janitor"
)

// Node plays every role, at any number of sites. Its methods have the form that
// net/rpc asks for.
type Node struct {
	mu        sync.Mutex
	consumers map[string]*consumer // by the site's folder
}

// Request holds the arguments of every call.
type Request struct {
	Site
	Messages []Message     // for Send
	Mended   bool          // for Start: handlers no longer fail
	Ahead    time.Duration // for Sweep: how far the janitor's clock is moved
	IDs      []string      // for Archive and Replay
}

// Reply holds the results of every call.
type Reply struct {
	Count      int
	IDs        []string
	Deliveries []Delivery
}

// Route is the call with which a message is sent.
type Route string

const (
	command   Route = "command"
	delayed   Route = "delayed"
	event     Route = "event"
	batch     Route = "batch"
	viaOutbox Route = "outbox"
)

// Message describes one to send.
type Message struct {
	ID    string
	To    string
	Route Route
	Form  Form
	Fate  Fate
}

func (m Message) parcel() Parcel { return newParcel(m.ID, m.Form, m.Fate) }

const header, headerValue = "tenant", "north é"

// Install makes the site's keys, queues and tables.
func (*Node) Install(r Request, _ *Reply) error {
	if err := encrypt.Generate().Save(r.keys()); err != nil {
		return err
	}
	return r.withApp(func(ctx context.Context, a app) error {
		endpoints, err := new(consumer).endpoints(ctx, a)
		if err != nil {
			return err
		}
		for _, endpoint := range endpoints {
			if err := endpoint.Declare(ctx); err != nil {
				return err
			}
		}
		return nil
	})
}

// Send sends the messages. Those for the outbox wait there for a consumer's relay.
func (*Node) Send(r Request, _ *Reply) error {
	return r.withApp(func(ctx context.Context, a app) error {
		for _, m := range r.Messages {
			if err := a.send(ctx, m); err != nil {
				return fmt.Errorf("send %s: %w", m.ID, err)
			}
		}
		return nil
	})
}

func (a app) send(ctx context.Context, m Message) (err error) {
	to := a.name(m.To)
	options := []bus.SendOption{bus.WithID(m.ID), bus.WithHeader(header, headerValue)}
	switch m.Route {
	case command:
		_, err = a.bus.Send(ctx, to, m.parcel(), options...)
	case delayed:
		_, err = a.bus.Send(ctx, to, m.parcel(), append(options, bus.WithDelay(brokerDelay))...)
	case event:
		_, err = a.bus.Publish(ctx, to, m.parcel(), options...)
	case batch:
		_, err = a.bus.SendBatch(ctx, to, []any{newParcel("first", small, succeeds), m.parcel()}, options...)
	case viaOutbox:
		err = a.sendInTransaction(ctx, to, m.parcel(), options)
	}
	return err
}

func (a app) sendInTransaction(ctx context.Context, to string, p Parcel, options []bus.SendOption) error {
	tx, err := a.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := a.outbox.Send(ctx, tx, to, p, options...); err != nil {
		return err
	}
	return tx.Commit()
}

// Sweep runs the janitor, and counts the blobs that it deleted.
func (*Node) Sweep(r Request, reply *Reply) error {
	ctx := context.Background()
	store, err := blobstore.Open(ctx, r.store())
	if err != nil {
		return err
	}
	defer store.Close()
	report, err := janitor.Sweep(ctx, store, janitor.Config{Now: time.Now().Add(r.Ahead)})
	reply.Count = int(report.Deleted.Blobs.Count)
	return err
}

// Letters gives the ID of each dead letter.
func (*Node) Letters(r Request, reply *Reply) error {
	return r.withBus(func(ctx context.Context, b *bus.Bus) error {
		for letter, err := range deadletter.Of(b).List(ctx, deadletter.Filter{}) {
			if err != nil {
				return err
			}
			reply.IDs = append(reply.IDs, letter.ID)
		}
		return nil
	})
}

// Archive archives letters for 30 days, and counts them.
func (*Node) Archive(r Request, reply *Reply) error {
	return r.withBus(func(ctx context.Context, b *bus.Bus) error {
		result, err := deadletter.Of(b).Archive(ctx, deadletter.Filter{IDs: r.IDs}, 0, deadletter.Options{})
		reply.Count = result.Done
		return err
	})
}

// Replay replays letters, dead or archived, and counts them.
func (*Node) Replay(r Request, reply *Reply) error {
	return r.withBus(func(ctx context.Context, b *bus.Bus) error {
		result, err := deadletter.Of(b).Replay(ctx, b, deadletter.Filter{IDs: r.IDs}, deadletter.Options{})
		reply.Count = result.Done
		return err
	})
}
