package ops

import (
	"fmt"
	"time"

	"github.com/claimbus/claimbus/internal/phrase"
)

const (
	// A message that has waited for longer shows that its reader is behind.
	queueBehind  = time.Hour
	outboxBehind = 5 * time.Minute
)

func (all Queues) findProblems() []Problem {
	problems := []Problem{}
	if all.BrokerError != "" {
		problems = append(problems, Problem{
			Severity: Alert, Topic: AboutBroker, Text: "the broker does not answer (" + all.BrokerError + ")", Fix: "see claimbus doctor",
		})
	}
	for _, q := range all.Queues {
		if p := q.problem(); p.Text != "" {
			p.Topic = AboutQueues
			p.Queue = q.Name
			problems = append(problems, p)
		}
	}
	for _, o := range all.Outboxes {
		if p := o.problem(); p.Text != "" {
			p.Topic = AboutQueues
			problems = append(problems, p)
		}
	}
	return alertsFirst(problems)
}

// problem is the worst that is wrong with the queue, or has no Text.
func (q Queue) problem() Problem {
	backlog := fmt.Sprintf("queue %s has %s", q.Name, phrase.Count(q.Waiting, "waiting message"))
	switch {
	case q.Foreign:
		return Problem{}
	case q.State == NeverRead && q.Waiting > 0:
		return Problem{
			Severity: Alert, Text: backlog + ", and no endpoint has ever read it",
			Fix: "check the name in its senders, or start its endpoint; if other software reads it, list it in the senders' ForeignQueues",
		}
	case (q.State == Stopped || q.State == Retired) && q.Waiting > 0:
		return Problem{Severity: Alert, Text: backlog + ", and its endpoint was last seen " + phrase.Ago(q.LastSeen), Fix: "start its endpoint"}
	case q.State != Running && q.State != Unseen:
		return Problem{}
	}
	for _, i := range q.Instances {
		who := fmt.Sprintf("the endpoint of %s on %s", q.Name, i.Host)
		switch {
		case i.Error != "":
			return Problem{Severity: Warning, Text: fmt.Sprintf("%s could not receive %s (%s)", who, phrase.Ago(i.LastSeen), i.Error), Fix: "see its log"}
		case i.BreakerOpen:
			return Problem{Severity: Warning, Text: who + " had its circuit breaker open " + phrase.Ago(i.LastSeen), Fix: "check what its handlers depend on"}
		case i.Paused && q.Waiting > 0:
			return Problem{Severity: Warning, Text: backlog + ", and its endpoint on " + i.Host + " is paused", Fix: "resume it"}
		}
	}
	if !q.Oldest.IsZero() && time.Since(q.Oldest) > queueBehind {
		return Problem{Severity: Warning, Text: backlog + ", the oldest from " + phrase.Ago(q.Oldest), Fix: "add instances, or raise its Concurrency"}
	}
	return Problem{}
}

func (o Outbox) problem() Problem {
	last := o.reader.lastSign
	backlog := fmt.Sprintf("the outbox in %s had %s", o.Name, phrase.Count(last.Waiting, "waiting message"))
	switch {
	case last.Waiting == 0:
	case o.State == Stopped || o.State == Retired:
		return Problem{Severity: Alert, Text: backlog + " when its relay was last seen, " + phrase.Ago(o.LastSeen), Fix: "run its relay"}
	case o.State == Running && !last.Oldest.IsZero() && o.reader.signedAt.Sub(last.Oldest) > outboxBehind:
		return Problem{Severity: Warning, Text: backlog + ", the oldest from " + phrase.Ago(last.Oldest), Fix: "see its relay's log"}
	}
	return Problem{}
}
