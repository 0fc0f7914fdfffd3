package foreign_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/bus/transport"
)

func TestBlobsAreReservedBeforeTheyAreRead(t *testing.T) {
	const size = 300_000
	content, share := bytes.Repeat([]byte("a"), size), t.TempDir()
	if err := os.WriteFile(filepath.Join(share, "blob"), content, 0o600); err != nil {
		t.Fatal(err)
	}
	for limit, want := range map[int64]error{size - 1: foreign.ErrTooLarge, 2*size - 1: foreign.ErrTooLarge, 2 * size: nil, math.MaxInt64: nil} {
		var out bytes.Buffer
		var reserved int64
		ctx := transport.WithReserve(t.Context(), func(_ context.Context, total int64) error {
			if int64(out.Len()) > reserved {
				t.Errorf("%d bytes were read with %d reserved", out.Len(), reserved)
			}
			reserved = total
			return nil
		})
		blobs := foreign.Blobs{Limit: limit}
		err := blobs.ReadShare(ctx, &out, share, "blob")
		if err == nil {
			err = blobs.ReadAll(ctx, &out, bytes.NewReader(content))
		}
		if !errors.Is(err, want) || int64(out.Len()) > reserved || err == nil && out.Len() != 2*size {
			t.Errorf("with a limit of %d: read %d, reserved %d, %v", limit, out.Len(), reserved, err)
		}
	}
}
