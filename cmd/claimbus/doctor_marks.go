package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// checkStore names the store, and finds out whether endpoints get messages that
// were sent with another.
func (e *examination) checkStore(ctx context.Context, records *ledger.Ledger) {
	const fix = "If the other store is lost: claimbus marks adopt."
	e.attempt(ctx, "store identity", fix, func(ctx context.Context) error {
		id, err := records.StoreID(ctx)
		if err == nil {
			err = records.Refusal(ctx)
		}
		if err == nil {
			e.report(check{"store identity", passed, cmp.Or(id, "it gets one with its first blob"), ""})
		}
		return err
	})
}

// checkMarks returns the queues of this broker that have marks.
func (e *examination) checkMarks(ctx context.Context, b *bus.Bus, brokerWorks bool) (queues []string) {
	e.attempt(ctx, "marks", "", func(ctx context.Context) error {
		marks, err := ledger.Of(b.DataBus()).Marks(ctx, "")
		identifier, identifies := b.Transport().(transport.BrokerIdentifier)
		warnings := 0
		for _, m := range marks {
			queue, isQueue := queueName(databus.Destination(m.Holder))
			var own transport.Broker
			if isQueue && identifies && brokerWorks {
				own, _ = identifier.IdentifyBroker(ctx, transport.Address{Name: queue}) // the queue's own check reports it
			}
			if foreign := m.Foreign(ledger.Broker(own)); foreign != nil {
				warnings++
				e.report(check{"brokers", warned, foreign.Error(), ""})
				continue
			}
			if isQueue {
				queues = append(queues, queue)
			}
			if time.Since(m.CaughtUp) > e.StaleAfter.Duration && !m.ReplacedIn(marks) {
				warnings++
				e.report(staleMark(m))
			}
		}
		if warnings == 0 && err == nil {
			e.report(check{"marks", passed, fmt.Sprintf("%s, none stale", cli.Count(len(marks), "mark")), ""})
		}
		return err
	})
	return queues
}

func staleMark(m ledger.Mark) check {
	detail := fmt.Sprintf("%s last caught up with %s %s, and keeps its later blobs", m.Holder, m.Destination, cli.Ago(m.CaughtUp))
	if m.CaughtUp.IsZero() {
		detail = fmt.Sprintf("%s has not caught up with %s yet, and keeps all its blobs", m.Holder, m.Destination)
	}
	remedy := "Run its endpoint, which moves the mark about two hours after it has caught up."
	switch {
	case strings.HasPrefix(string(m.Holder), string(ledger.Outbox(""))):
		remedy = "Run the outbox's relay, or open the spool, and look in its log for messages that cannot be sent."
	case m.Holder.Base() == ledger.Unknown:
		remedy = "Run the topic's endpoint with this store. If only other software reads the topic, list it in the publisher's ForeignTopics."
	}
	return check{"marks", warned, detail, fmt.Sprintf("%s If it is retired: claimbus marks forget %s %s", remedy, m.Destination, m.Holder)}
}
