package azurestore_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
)

// namespace stands for an account with a hierarchical namespace, which Azurite
// lacks. By Microsoft's data-lake-storage-known-issues.md, Delete Blob removes a
// folder only if it is empty. The code and the metadata are those seen in issue
// 23062 of Azure/azure-cli and issue 2466 of microsoft/AzureStorageExplorer.
type namespace struct {
	mu       sync.Mutex
	isFolder map[string]bool // by path
	requests int
}

func (n *namespace) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.requests++
	refuse := func(status int, code string) {
		w.Header().Set("X-Ms-Error-Code", code)
		w.WriteHeader(status)
	}
	name := strings.TrimPrefix(r.URL.Path, "/account/container/")
	isFolder, exists := n.isFolder[name]
	switch {
	case r.URL.Query().Get("comp") == "list": // the tests list only what is empty
		fmt.Fprint(w, "<EnumerationResults><Blobs/><NextMarker/></EnumerationResults>")
	case !exists:
		refuse(http.StatusNotFound, "BlobNotFound")
	case r.Method == http.MethodHead && isFolder:
		w.Header().Set("X-Ms-Meta-Hdi_isfolder", "true")
	case r.Method == http.MethodHead:
	case slices.ContainsFunc(slices.Collect(maps.Keys(n.isFolder)), func(path string) bool { return strings.HasPrefix(path, name+"/") }):
		refuse(http.StatusConflict, "DirectoryIsNotEmpty")
	default:
		delete(n.isFolder, name)
		w.WriteHeader(http.StatusAccepted)
	}
}

func (n *namespace) want(t *testing.T, paths ...string) {
	t.Helper()
	n.mu.Lock()
	defer n.mu.Unlock()
	if got := slices.Sorted(maps.Keys(n.isFolder)); !slices.Equal(got, paths) {
		t.Errorf("the account has %q, want %q", got, paths)
	}
}

func listingError(t *testing.T, store *blobstore.Store, dir string) error {
	for _, err := range store.Driver().List(t.Context(), dir) {
		if err != nil {
			return err
		}
	}
	return nil
}

func TestEmptiedFoldersGo(t *testing.T) {
	account := &namespace{isFolder: map[string]bool{
		"a": true, "a/b": true, "a/b/1": false, "a/b/2": false, "file": false, "old": true, "old/empty": true,
	}}
	store, _ := standIn(t, account.ServeHTTP)
	must(t, store.Delete(t.Context(), "a/b/1"))
	account.want(t, "a", "a/b", "a/b/2", "file", "old", "old/empty")
	must(t, store.Delete(t.Context(), "a/b/2"))
	account.want(t, "file", "old", "old/empty")

	// A listing finds one that was left, and never takes a blob for a folder.
	must(t, listingError(t, store, "old/empty/missing"))
	must(t, listingError(t, store, "file"))
	must(t, store.Delete(t.Context(), "file/missing"))
	account.want(t, "file")
}

func TestAFlatAccountIsSeldomAskedForFolders(t *testing.T) {
	account := &namespace{isFolder: map[string]bool{}}
	store, server := standIn(t, account.ServeHTTP)
	for range 20 {
		must(t, store.Delete(t.Context(), "a/b/1"))
	}
	server.Close()
	if account.requests != 20+2 {
		t.Errorf("20 deletes made %d requests", account.requests)
	}
}

func TestListingsThatCannotBeTrusted(t *testing.T) {
	const blob = "<Blob><Name>a/1</Name><Properties><Last-Modified>Mon, 02 Jan 2006 15:04:05 GMT</Last-Modified></Properties></Blob>"
	for name, firstPage := range map[string]string{
		"cut":            "<EnumerationResults><Blobs>" + blob,
		"a proxy's page": "<html></html>",
		"no time":        "<EnumerationResults><Blobs><Blob><Name>a/1</Name></Blob></Blobs><NextMarker/></EnumerationResults>",
		"no second page": "<EnumerationResults><Blobs/><NextMarker>more</NextMarker></EnumerationResults>",
	} {
		t.Run(name, func(t *testing.T) {
			store, _ := standIn(t, func(w http.ResponseWriter, r *http.Request) {
				if !r.URL.Query().Has("marker") {
					fmt.Fprint(w, firstPage)
				}
			})
			blobtest.WantKind(t, listingError(t, store, "a"), blobstore.ErrUnavailable)
		})
	}
}
