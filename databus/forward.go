package databus

import (
	"context"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/internal/layout"
)

// noteForwards leaves a note for each message whose blobs are about to be copied,
// by which erasing that message finds the copies.
func (u uploader) noteForwards(ctx context.Context, pieces []*piece) error {
	noted := map[uuid.UUID]bool{}
	for _, p := range pieces {
		stored, ok := p.Blob.current().(*storedSource)
		if !ok {
			continue
		}
		_, from, _ := layout.ParseBlobKey(stored.key)
		to := MessageUUID(u.id)
		if from == to || noted[from] {
			continue
		}
		noted[from] = true
		if err := u.store.PutBytes(ctx, layout.ForwardKey(u.folder, from, to), nil); err != nil {
			return err
		}
	}
	return nil
}
