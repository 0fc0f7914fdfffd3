package send

import (
	"context"

	"github.com/claimbus/claimbus/bus/internal/presence"
)

// declare creates the route's queue, which a send has found missing. Its name may
// be mistyped, so the store gets a note of it, for which no send waits.
func (r *Route) declare(ctx context.Context) error {
	s := r.sender
	err := s.Transport.Declare(ctx, r.Address.Name, nil)
	if err == nil && !r.ReadByOthers {
		s.workers.Go(func() { presence.NoteCreated(s.life, s.Ledger, r.Name) })
	}
	return err
}
