package sqlqueue

import "time"

// PollRarely leaves notifications as the only way to wake a receiver.
func (t *Transport) PollRarely() {
	t.pace.shortestPoll = time.Hour
	t.pace.longestPoll = time.Hour
}

// Searches returns the statements that look for messages, with arguments.
func (t *Transport) Searches(queue string) map[string][]any { return t.table.Searches(queue) }
