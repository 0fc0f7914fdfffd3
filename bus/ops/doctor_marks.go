package ops

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/phrase"
)

// checkStore names the store, and finds out whether endpoints get messages that
// were sent with another.
func (e *examination) checkStore(ctx context.Context) {
	const fix = "If the other store is lost: claimbus marks adopt."
	e.attempt(ctx, "store identity", fix, func(ctx context.Context) error {
		id, err := e.ledger.StoreID(ctx)
		if err == nil {
			err = e.ledger.Refusal(ctx)
		}
		if err == nil {
			e.report(Check{"store identity", Passed, cmp.Or(id, "it gets one with its first blob"), ""})
		}
		return err
	})
}

// marked is a holder with its marks on this broker.
type marked struct {
	state    State
	lastSeen time.Time
	queue    *Queue // nil unless it is an endpoint
	marks    []ledger.Mark
}

// checkReaders returns the queues of this broker that have marks and should exist.
func (e *examination) checkReaders(ctx context.Context, brokerWorks bool) (queues []string) {
	// This is not timed as a whole, as it grows with the store.
	looking := *e.System
	if !brokerWorks {
		looking.config.Transport = nil
	}
	all, err := looking.queues(ctx, e.StaleAfter, nil)
	marks, unreadable := e.ledger.Marks(ctx, "")
	e.attempt(ctx, "marks", "", func(context.Context) error { return cmp.Or(err, unreadable) })
	if err != nil {
		return nil
	}
	holders, warnings := e.sortMarks(ctx, all, marks, brokerWorks)
	warned := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(holders)) {
		h := holders[name]
		warning, found := e.judgeMarks(ctx, name, h)
		if found {
			warnings++
			e.report(warning)
		}
		if h.queue == nil {
			continue
		}
		warned[h.queue.Name] = found
		if h.queue.Error != nameCut && (!h.queue.Missing || h.state != Retired) {
			queues = append(queues, h.queue.Name)
		}
	}
	if warnings == 0 && unreadable == nil {
		e.report(Check{"marks", Passed, phrase.Count(len(marks), "mark") + ", none stale", ""})
	}
	for _, p := range all.Problems {
		if p.Topic == AboutQueues && !warned[p.Queue] {
			e.report(Check{"queues", Warned, p.Text, strings.ToUpper(p.Fix[:1]) + p.Fix[1:] + "."})
		}
	}
	return queues
}

// sortMarks groups the marks by holder, and warns of those of another broker.
func (e *examination) sortMarks(ctx context.Context, all Queues, marks []ledger.Mark, brokerWorks bool) (_ map[ledger.Holder]*marked, warnings int) {
	holders := map[ledger.Holder]*marked{ledger.Unknown: {state: NeverRead}}
	for _, q := range all.Queues {
		holders[q.reader.holder] = &marked{state: q.State, lastSeen: q.LastSeen, queue: &q}
	}
	for _, o := range all.Outboxes {
		holders[o.reader.holder] = &marked{state: o.State, lastSeen: o.LastSeen}
	}
	for _, m := range marks {
		h := holders[m.Holder.Base()]
		if h == nil || m.ReplacedIn(marks) {
			continue
		}
		var own ledger.Broker
		if h.queue != nil && brokerWorks {
			own = e.identifyBroker(ctx, h.queue.Name)
		}
		if foreign := m.Foreign(own); foreign != nil {
			warnings++
			e.report(Check{"brokers", Warned, foreign.Error(), ""})
		} else {
			h.marks = append(h.marks, m)
		}
	}
	maps.DeleteFunc(holders, func(_ ledger.Holder, h *marked) bool { return h.marks == nil })
	return holders, warnings
}

func (e *examination) identifyBroker(ctx context.Context, queue string) ledger.Broker {
	identifier, ok := e.Bus().Transport().(transport.BrokerIdentifier)
	if !ok {
		return ledger.Broker{}
	}
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	own, _ := identifier.IdentifyBroker(ctx, transport.Address{Name: queue}) // the queue's own check reports it
	return ledger.Broker(own)
}

// judgeMarks gives one warning for a holder at most. It advises forgetting marks only
// where nothing shows life, because that lets a live reader's blobs go.
func (e *examination) judgeMarks(ctx context.Context, holder ledger.Holder, h *marked) (_ Check, found bool) {
	run, relay := "Run its endpoint.", holder.IsOutbox()
	if relay {
		run = "Run the outbox's relay, or open the spool."
	} else if holder == ledger.Unknown {
		run = "Run the topic's endpoint with this store. If only other software reads the topic, list it in the publisher's ForeignTopics."
	}
	var destinations, commands []string
	for _, m := range h.marks {
		destinations = append(destinations, string(m.Destination))
		commands = append(commands, fmt.Sprintf("claimbus marks forget %s %s", m.Destination, m.Holder))
	}
	keeps, forget := "keeps the blobs of "+strings.Join(destinations, ", "), strings.Join(commands, "\n")
	switch h.state {
	case NeverRead:
		return Check{"marks", Warned, fmt.Sprintf("%s has never been seen running, and %s", holder, keeps), run + " If it will never run:\n" + forget}, true
	case Retired:
		detail := fmt.Sprintf("%s looks retired: it was last seen %s, and %s", holder, phrase.Ago(h.lastSeen), keeps)
		return Check{"marks", Warned, detail, run + " If it is retired:\n" + forget}, true
	}
	i := slices.IndexFunc(h.marks, func(m ledger.Mark) bool { return e.isBehind(ctx, m) })
	if i < 0 {
		return Check{}, false
	}
	fix := "Add instances, or look in its log for why it is behind."
	if relay {
		fix = "Look in the relay's log for messages that cannot be sent."
	}
	detail := fmt.Sprintf("%s was seen %s, but is behind with %s (caught up: %s), and keeps its later blobs",
		holder, phrase.Ago(h.lastSeen), h.marks[i].Destination, phrase.Ago(h.marks[i].CaughtUp))
	return Check{"marks", Warned, detail, fix}, true
}

// isBehind reports whether a mark keeps a blob that is older than StaleAfter. The
// mark of a new endpoint has not moved yet, and keeps none so old.
func (e *examination) isBehind(ctx context.Context, m ledger.Mark) bool {
	if time.Since(m.CaughtUp) <= e.StaleAfter {
		return false
	}
	folders, err := e.ledger.Folders(ctx, m.Destination)
	for _, folder := range folders {
		if due := folder.Hour.End(); due.After(m.CaughtUp) && time.Since(due) > e.StaleAfter {
			return true
		}
	}
	return err != nil
}
