package databus

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/layout"
)

const (
	// DefaultLinkLifetime is how long a download URL works, unless told otherwise.
	DefaultLinkLifetime = 15 * time.Minute
	// heldFor is how long a hold is sure to keep a blob: the janitor's grace, less
	// the time between two renewals, with some to spare.
	heldFor = 30 * time.Minute
)

// ErrNoLink means that a Blob has no download URL, and its text says why. Such a
// Blob can still be served with [Blob.Open].
var ErrNoLink = blobstore.ErrNoLink

// Downloadable returns the same Blob in the form that [Blob.DownloadURL] needs:
// a send stores it however small it is, and does not compress it. A Cipher still
// encrypts it. The form is asked for anew on each send.
func (b Blob) Downloadable() Blob {
	b.downloadable = !b.IsZero()
	return b
}

// DownloadURL returns a URL from which a browser saves a received or uploaded
// Blob straight from S3, Azure or Google. Anyone who has the URL can use it. fileName may
// come from a user; see [blobstore.Attachment].
//
// The URL works for lifetime, which is 15 minutes if zero, and 7 days at most. It
// ends sooner if the blob's retention does, or the credentials that signed it.
func (b Blob) DownloadURL(ctx context.Context, fileName string, lifetime time.Duration) (blobstore.Link, error) {
	if lifetime != 0 && (lifetime < time.Second || lifetime > blobstore.MaxLinkLifetime) {
		return blobstore.Link{}, fmt.Errorf("the lifetime of a download URL is %v, and must be between a second and 7 days", lifetime)
	}
	stored, ok := b.current().(*storedSource)
	var reason string
	switch {
	case b.IsZero():
		reason = "the Blob is absent"
	case !ok:
		reason = "the Blob is not in the store: it has not been sent, or it rode in its message; send it with Blob.Downloadable"
	case stored.cipher != nil:
		reason = "the Blob is encrypted with the bus's Cipher, which a browser cannot undo"
	case stored.claim.Encoding != "":
		reason = "the Blob is stored compressed; send it with Blob.Downloadable"
	case time.Until(stored.keptUntil()) < time.Second:
		reason = "the Blob's retention is over, so the janitor may delete it at any time"
	}
	if reason != "" {
		return blobstore.Link{}, fmt.Errorf("%w: %s", ErrNoLink, reason)
	}
	lifetime = min(cmp.Or(lifetime, DefaultLinkLifetime), time.Until(stored.keptUntil()))
	return stored.store.Link(ctx, stored.key, fileName, time.Now().Add(lifetime))
}

// keptUntil is a time before which the janitor leaves the blob.
func (s *storedSource) keptUntil() time.Time {
	folder, _, _ := layout.ParseBlobKey(s.key)
	if s.scope.isHeld() && time.Until(folder.Expires()) < heldFor {
		return time.Now().Add(heldFor)
	}
	return folder.Expires()
}
