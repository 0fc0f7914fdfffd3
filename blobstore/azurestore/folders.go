package azurestore

import (
	"context"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"

	"github.com/claimbus/claimbus/internal/azureconf"
)

// lookAgainAfter is how seldom an account that has shown no folder, or that will
// not let one be removed, pays for another look.
const lookAgainAfter = 10 * time.Minute

// folders remembers whether the account has a hierarchical namespace. There a
// folder is an object of its own, which outlasts its last blob. The call that
// tells needs a permission on the whole account, so the driver goes by what it meets.
type folders struct {
	mu       sync.Mutex
	seen     bool
	nextLook time.Time
}

func (f *folders) worthALook() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.seen {
		return true
	}
	if time.Now().Before(f.nextLook) {
		return false
	}
	f.nextLook = time.Now().Add(lookAgainAfter)
	return true
}

func (f *folders) setSeen(seen bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.seen = seen
	f.nextLook = time.Now().Add(lookAgainAfter)
}

// prune removes dir and the folders above it, short of the prefix, as far as
// they are empty. Azure refuses to delete one that is not, so a put cannot lose
// a race with this. A failure only leaves a folder for the next listing to find.
func (d *driver) prune(ctx context.Context, dir string) {
	if dir == "." || !d.folders.worthALook() {
		return
	}
	for ; dir != "."; dir = path.Dir(dir) {
		folder := d.blob(dir)
		properties, err := folder.GetProperties(ctx, nil)
		if azureconf.Code(err) == "BlobNotFound" {
			continue
		}
		if err != nil || !isFolder(properties.Metadata) {
			return
		}
		_, err = folder.Delete(ctx, &blob.DeleteOptions{AccessConditions: &blob.AccessConditions{
			ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfMatch: properties.ETag},
		}})
		d.folders.setSeen(azureconf.Status(err) != http.StatusForbidden)
		if deleteError(err) != nil {
			return
		}
	}
}

func isFolder(metadata map[string]*string) bool {
	for name, text := range metadata {
		if strings.EqualFold(name, "hdi_isfolder") {
			return strings.EqualFold(value(text), "true")
		}
	}
	return false
}
