package databus

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/pooled"
)

// FromObject returns a Blob of an object that is already in a bucket. Open the
// bucket as a store of its own; name is below that store's prefix. The object is
// only read, and each send takes one whole version of it, or fails.
//
// Within one S3 service or one Azure account, the server makes the copy, and the
// sender downloads it once for its digest. Otherwise, and with a Cipher, the object
// streams through the sender.
func FromObject(bucket *blobstore.Store, name string) Blob {
	return Blob{source: &objectSource{bucket, name}}
}

type objectSource struct {
	bucket *blobstore.Store
	name   string
}

var errNoBucket = errors.New("databus.FromObject was given a nil store")

func (*objectSource) size() int64 { return -1 }

func (s *objectSource) open(ctx context.Context) (io.ReadCloser, error) {
	if s.bucket == nil {
		return nil, errNoBucket
	}
	return s.bucket.GetObject(ctx, s.name)
}

// importObject has the server copy an object. It reports false if that cannot be done.
func (u uploader) importObject(ctx context.Context, c *Claim, from *objectSource) (done bool, err error) {
	if from.bucket == nil {
		return false, errNoBucket
	}
	if u.cipher != nil {
		return false, nil
	}
	u.name(c, nil, 0)
	err = u.store.Import(ctx, u.key(c), from.bucket, from.name)
	if errors.Is(err, errors.ErrUnsupported) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	// No service computes our digest. It is taken of the copy, which cannot change.
	copied, err := u.store.Get(ctx, u.key(c))
	if err != nil {
		return false, err
	}
	defer copied.Close()
	hash := xxh3.New()
	c.Size, err = pooled.Copy(hash, copied)
	if err != nil {
		return false, fmt.Errorf("reading the copy of %q: %w", from.name, err)
	}
	c.Digest = layout.HexDigest(hash.Sum128())
	return true, nil
}
