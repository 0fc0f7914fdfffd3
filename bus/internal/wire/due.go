package wire

import "time"

// FellDue is when the message could first be delivered, or zero if it does not say.
func (s State) FellDue() time.Time {
	if s.Due.After(s.Sent) {
		return s.Due
	}
	return s.Sent
}
