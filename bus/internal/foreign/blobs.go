package foreign

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/transport"
)

// ErrTooLarge says that a message has outgrown its limit.
var ErrTooLarge = fmt.Errorf("%w: with it, the message is over MaxMemory", transport.ErrTooLarge)

// Blobs reads the blobs of one message into memory, which it first reserves.
// Once they are over Limit bytes together, it fails with [ErrTooLarge].
type Blobs struct {
	Limit int64

	read int64
}

// firstStep is how much is reserved for a blob of unknown size, before doubling.
const firstStep = 64 << 10

// ReadAll adds r to out.
func (b *Blobs) ReadAll(ctx context.Context, out *bytes.Buffer, r io.Reader) error {
	for step := int64(firstStep); b.read <= b.Limit; step *= 2 {
		step = min(step-1, b.Limit-b.read) + 1 // a byte past the limit shows that there is more
		if err := transport.Reserve(ctx, b.read+step); err != nil {
			return err
		}
		n, err := out.ReadFrom(io.LimitReader(r, step))
		b.read += n
		if err != nil || n < step {
			return err
		}
	}
	return ErrTooLarge
}

// ReadStore adds a blob to out.
func (b *Blobs) ReadStore(ctx context.Context, out *bytes.Buffer, store *blobstore.Store, key string) error {
	blob, err := store.Get(ctx, key)
	if err != nil {
		return err
	}
	defer blob.Close()
	return b.ReadAll(ctx, out, blob)
}

// ReadShare adds a file under the folder share to out. It uses no file store,
// which would need its own marker on the share.
func (b *Blobs) ReadShare(ctx context.Context, out *bytes.Buffer, share, key string) error {
	root, err := os.OpenRoot(share)
	if err != nil {
		return fmt.Errorf("the share is %w: %w", blobstore.ErrUnavailable, err)
	}
	defer root.Close()
	info, err := root.Lstat(key)
	switch {
	case err != nil:
		return shareError(err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%q on the share is not a file", key)
	case info.Size() > b.Limit-b.read:
		return ErrTooLarge
	}
	b.read += info.Size()
	if err := transport.Reserve(ctx, b.read); err != nil {
		return err
	}
	f, err := root.Open(key)
	if err != nil {
		return shareError(err)
	}
	defer f.Close()
	out.Grow(int(info.Size()) + bytes.MinRead)
	if _, err := io.CopyN(out, f, info.Size()); err != nil {
		return shareError(err)
	}
	return nil
}

func shareError(err error) error {
	kind := blobstore.ErrUnavailable
	if errors.Is(err, fs.ErrNotExist) {
		kind = blobstore.ErrNotFound
	} else if errors.Is(err, fs.ErrPermission) {
		kind = blobstore.ErrDenied
	}
	return fmt.Errorf("reading the share: %w: %w", kind, err)
}
