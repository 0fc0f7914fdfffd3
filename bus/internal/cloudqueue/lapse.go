package cloudqueue

import "time"

// LapseLabel names the tag or metadata that says when a reply queue lapses. It is
// by its owner's clock, which may be minutes wrong before that matters.
const LapseLabel = "claimbuslapses"

// LapseAfter is the label's value for a queue that is renewed now.
func LapseAfter(life time.Duration) string { return time.Now().Add(life).UTC().Format(time.RFC3339) }

// HasLapsed reads the label. A queue with none is not ours to remove.
func HasLapsed(label string) bool {
	lapses, err := time.Parse(time.RFC3339, label)
	return err == nil && time.Now().After(lapses)
}
