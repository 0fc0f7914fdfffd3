package sqlqueue

import "time"

// PollRarely leaves notifications as the only way to wake a receiver.
func (t *Transport) PollRarely() {
	t.dialect.shortestPoll, t.dialect.longestPoll = time.Hour, time.Hour
}

// Searches returns the statements that look for messages, with arguments.
func (t *Transport) Searches(queue string) map[string][]any {
	d := t.dialect
	ids, deliveries := d.array([]int64{1, 2, 3}), 1
	return map[string][]any{
		d.lease: {queue, 10, 1000, 0}, d.due: {queue},
		d.ack: {ids, deliveries}, d.release: {ids, deliveries}, d.extend: {ids, deliveries, 1000},
	}
}
