package ops

import (
	"cmp"
	"slices"
	"time"
)

// Severity is how much a problem matters.
type Severity string

// The severities.
const (
	Alert   Severity = "alert"   // someone has to act
	Warning Severity = "warning" // it may pass by itself
)

// Topic is the part of a system that a problem is in.
type Topic string

// The topics.
const (
	AboutLetters Topic = "letters"
	AboutQueues  Topic = "queues"
	AboutStorage Topic = "storage"
	AboutJanitor Topic = "janitor"
	AboutBroker  Topic = "broker"
)

// Problem is something that is wrong, and what to do about it.
type Problem struct {
	Severity Severity `json:"severity"`
	Topic    Topic    `json:"topic"`
	Queue    string   `json:"queue,omitempty"`
	Text     string   `json:"text"`
	Fix      string   `json:"fix,omitempty"`
}

func (p Problem) String() string {
	if p.Fix == "" {
		return p.Text
	}
	return p.Text + ": " + p.Fix
}

func alertsFirst(problems []Problem) []Problem {
	slices.SortStableFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Severity, b.Severity) })
	return problems
}

// Limits say when a system's state is a problem.
type Limits struct {
	// MaxDead is the most dead letters. Archived ones do not count.
	MaxDead int64
	// MaxHeld is the most bytes that are held past their retention. Zero means any.
	MaxHeld int64
	// JanitorWithin is the longest time between sweeps. The default is 26 hours.
	JanitorWithin time.Duration
	// NoJanitor says that none is scheduled, as for a store that its users sweep.
	NoJanitor bool
}
