package parts

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/retry"
)

// partsDriver is a driver that can only put, and does so in parts.
type partsDriver struct {
	blobstore.Driver
	server *server
	puts   int
}

func (d *partsDriver) Put(ctx context.Context, _ string, r io.Reader, size int64) error {
	d.puts++
	return Put(ctx, d.server, s3Limits, r, size)
}

func TestAFailureIsRetriedInOneLayer(t *testing.T) {
	data := blobtest.Content(17 << 20)
	for failure, wantPuts := range map[error]int{blobstore.ErrUnavailable: 1, ErrStartOver: retry.MaxTries} {
		inBubble(t, func(t *testing.T) {
			var tries atomic.Int64
			driver := &partsDriver{server: newServer()}
			driver.server.refuse = func(index int) error {
				if index != 1 {
					return nil
				}
				tries.Add(1)
				return failure
			}
			err := blobstore.New(driver).PutBytes(t.Context(), "key", data)
			if !errors.Is(err, blobstore.ErrUnavailable) || tries.Load() != retry.MaxTries || driver.puts != wantPuts {
				t.Errorf("a part was tried %d times in %d puts, want %d in %d: %v", tries.Load(), driver.puts, retry.MaxTries, wantPuts, err)
			}
		})
	}
}
