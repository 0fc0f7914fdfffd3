package bakdata

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/claimbus/claimbus/blobstore"
)

// longestURI has room for a bucket's name and an escaped key of 1,024 bytes.
const longestURI = 4096

// storeSchemes gives the store's scheme for each of the serde's.
var storeSchemes = map[string]string{"s3": "s3", "gs": "gs", "abs": "azblob"}

// locate finds the store and the key of SCHEME://BUCKET/PATH/TOPIC/values/ID.
func (r Resolver) locate(uri []byte) (*blobstore.Store, string, error) {
	u, err := url.Parse(string(uri[:min(len(uri), longestURI)]))
	if err != nil || len(uri) > longestURI || storeSchemes[u.Scheme] == "" || u.Host == "" {
		return nil, "", errors.New("the record is marked as stored, and its value is no s3://, gs:// or abs:// URI")
	}
	// Without the rest of a URI, which may hold a secret.
	shown := u.Scheme + "://" + u.Host + u.Path
	if path.Base(path.Dir(u.Path)) != "values" { // so that a forged record reads nothing else in the bucket
		return nil, "", fmt.Errorf("%.300q does not end in TOPIC/values/ID", shown)
	}
	for _, store := range r.Buckets {
		if store == nil || store.Location() == "" {
			return nil, "", errors.New("each of the Resolver's Buckets must come from blobstore.Open")
		}
		at, _ := url.Parse(store.Location())
		key, inside := strings.CutPrefix(u.Path, strings.TrimRight(at.Path, "/")+"/")
		if inside && at.Scheme == storeSchemes[u.Scheme] && at.Host == u.Host {
			return store, key, blobstore.CheckKey(key)
		}
	}
	return nil, "", fmt.Errorf("%.300q is in none of the Resolver's Buckets", shown)
}
