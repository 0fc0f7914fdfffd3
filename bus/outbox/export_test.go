package outbox

import "context"

// MoveMarks does what a relay does every few minutes.
func (o *Outbox) MoveMarks(ctx context.Context) error { return o.table.MoveMarks(ctx) }
