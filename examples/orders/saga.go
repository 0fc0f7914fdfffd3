package main

import (
	"context"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
)

// Order is what every message is about.
type Order struct {
	ID, Customer string
	Lamps        int
}

// The shop directs the saga with commands, and the others answer.
type (
	Reserve    struct{ Order }
	Reserved   struct{ Order }
	OutOfStock struct{ Order }

	Charge   struct{ Order }
	Charged  struct{ Order }
	Declined struct{ Order }

	Release  struct{ Order } // undoes Reserve
	Released struct{ Order }
)

const (
	lampPrice = 20
	pending   = "pending"
)

// place is what an HTTP handler would call. The order and its first message are
// stored together, or not at all.
func (s *service) place(ctx context.Context, o Order) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?, ?, ?, ?)", o.ID, o.Customer, o.Lamps, pending); err != nil {
		return err
	}
	if _, err := s.outbox.Send(ctx, tx, "stock", Reserve{o}, bus.WithID("reserve-"+o.ID)); err != nil {
		return err
	}
	return tx.Commit()
}

func (s *service) handleShop() {
	finish := func(ctx context.Context, o Order, state string) error {
		_, err := update(ctx, "UPDATE orders SET state = ? WHERE id = ?", state, o.ID)
		return err
	}
	bus.Handle(s.endpoint, func(ctx context.Context, m *bus.Message[Reserved]) error {
		return s.send(ctx, "bank", Charge(m.Body))
	})
	bus.Handle(s.endpoint, func(ctx context.Context, m *bus.Message[OutOfStock]) error {
		return finish(ctx, m.Body.Order, "cancelled, out of stock")
	})
	bus.Handle(s.endpoint, func(ctx context.Context, m *bus.Message[Charged]) error {
		return finish(ctx, m.Body.Order, "confirmed")
	})
	bus.Handle(s.endpoint, func(ctx context.Context, m *bus.Message[Declined]) error {
		return s.send(ctx, "stock", Release(m.Body))
	})
	bus.Handle(s.endpoint, func(ctx context.Context, m *bus.Message[Released]) error {
		return finish(ctx, m.Body.Order, "cancelled, payment declined")
	})
}

func (s *service) handleStock() {
	bus.Handle(s.endpoint, func(ctx context.Context, m *bus.Message[Reserve]) error {
		switch enough, err := update(ctx, "UPDATE shelf SET lamps = lamps - ?1 WHERE lamps >= ?1", m.Body.Lamps); {
		case err != nil:
			return err
		case !enough:
			return s.send(ctx, "shop", OutOfStock(m.Body))
		}
		return s.send(ctx, "shop", Reserved(m.Body))
	})
	bus.Handle(s.endpoint, func(ctx context.Context, m *bus.Message[Release]) error {
		if _, err := update(ctx, "UPDATE shelf SET lamps = lamps + ?", m.Body.Lamps); err != nil {
			return err
		}
		return s.send(ctx, "shop", Released(m.Body))
	})
}

func (s *service) handleBank() {
	bus.Handle(s.endpoint, func(ctx context.Context, m *bus.Message[Charge]) error {
		const charge = "UPDATE accounts SET balance = balance - ?1 WHERE customer = ?2 AND balance >= ?1"
		switch enough, err := update(ctx, charge, m.Body.Lamps*lampPrice, m.Body.Customer); {
		case err != nil:
			return err
		case !enough:
			return s.send(ctx, "shop", Declined(m.Body))
		}
		return s.send(ctx, "shop", Charged(m.Body))
	})
}

// send is an ordinary send. A handler's context puts it in the transaction.
func (s *service) send(ctx context.Context, queue string, message any) error {
	_, err := s.bus.Send(ctx, queue, message)
	return err
}

// update runs in the handler's transaction, and reports whether a row changed.
func update(ctx context.Context, statement string, args ...any) (bool, error) {
	result, err := inbox.Tx(ctx).ExecContext(ctx, statement, args...)
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}
