package main

import (
	"context"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
)

// Offer passes messages through the site's inbox, with their Form as their type,
// and counts those that reach the handler.
func (*Node) Offer(r Request, reply *Reply) error {
	return r.withApp(func(ctx context.Context, a app) error {
		in, err := inbox.New(ctx, a.bus, a.db, inbox.SQLite, inbox.Config{Outbox: a.outbox})
		if err != nil {
			return err
		}
		handle := in.Middleware(func(context.Context, *bus.Incoming) error {
			reply.Count++
			return nil
		})
		for _, m := range r.Messages {
			if err := handle(ctx, &bus.Incoming{Queue: m.To, ID: m.ID, Type: string(m.Form)}); err != nil {
				return err
			}
		}
		return nil
	})
}
