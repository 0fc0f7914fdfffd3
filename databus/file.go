package databus

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/claimbus/claimbus/internal/pooled"
)

// File downloads the Blob to a temporary file, for a reader that has to seek. It
// returns the file at its start, and only once all of it is verified.
//
// The file is in [os.TempDir], and only this user can read it. It cannot be opened
// by its name. It is gone once it is closed, or the process ends in any way. In a
// handler, it is closed when the handler returns; elsewhere, close it yourself.
func (b Blob) File(ctx context.Context) (*os.File, error) {
	r, err := b.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	f, err := createTransient()
	if err != nil {
		return nil, fmt.Errorf("making a temporary file for a Blob: %w", err)
	}
	if _, err = pooled.Copy(f, contextReader{ctx, r}); err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	owner := scopeOf(ctx)
	if stored, ok := b.current().(*storedSource); ok && owner == nil {
		owner = stored.scope
	}
	owner.opened(f)
	return f, nil
}
