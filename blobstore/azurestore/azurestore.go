// Package azurestore keeps blobs in Azure Blob Storage. Importing it registers
// the URL scheme
//
//	azblob://container/prefix?account=NAME
//
// An account is reached through the default credential chain. Without one, the
// connection string in AZURE_STORAGE_CONNECTION_STRING is used.
package azurestore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/keyprefix"
	"github.com/claimbus/claimbus/internal/azureconf"
	"github.com/claimbus/claimbus/internal/httpconf"
	"github.com/claimbus/claimbus/internal/urls"
)

func init() { blobstore.Register("azblob", open) }

// New returns a store in the folder prefix of client's container, which must
// exist. The client's retries are not used, and its transport should give up
// on a silent server. Closing the store leaves client open.
func New(client *container.Client, prefix string) (*blobstore.Store, error) {
	parsed, err := keyprefix.Parse(prefix)
	if err != nil {
		return nil, fmt.Errorf("open store: %w", err)
	}
	return blobstore.New(&driver{container: client, prefix: parsed, closeIdle: func() {}}), nil
}

var containerName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`)

func open(_ context.Context, u *url.URL) (blobstore.Driver, error) {
	if u.User != nil || !containerName.MatchString(u.Host) {
		return nil, errors.New("an azblob:// URL starts with the container: 3 to 63 lower-case letters, digits and hyphens")
	}
	prefix, err := keyprefix.Parse(u.Path)
	if err != nil {
		return nil, err
	}
	params := urls.ParamsOf(u)
	timeout := params.Duration("timeout", httpconf.DefaultStall)
	account, err := azureconf.Blob.Account(params.String("account", ""), params)
	if err != nil {
		return nil, err
	}
	httpOptions, closeIdle := azureconf.Options(timeout)
	options := &service.ClientOptions{ClientOptions: httpOptions}
	client, err := azureconf.Connect(account, service.NewClientFromConnectionString, service.NewClient, options)
	if err != nil {
		return nil, err
	}
	return &driver{container: client.NewContainerClient(u.Host), prefix: prefix, closeIdle: closeIdle, sign: signerFor(account, client)}, nil
}

type driver struct {
	container *container.Client
	prefix    keyprefix.Prefix
	closeIdle func()
	folders   folders
	sign      Signer // nil if the credentials cannot sign
}

func (d *driver) blob(key string) *blockblob.Client {
	return d.container.NewBlockBlobClient(d.prefix.Name(key))
}

func (d *driver) Close() error {
	d.closeIdle()
	return nil
}

// once turns off the retries of a client that the user made.
func once(ctx context.Context) context.Context {
	return policy.WithRetryOptions(ctx, policy.RetryOptions{MaxRetries: -1})
}

var (
	errNoContainer  = fmt.Errorf("%w: the container does not exist", blobstore.ErrUnavailable)
	errOtherWriter  = fmt.Errorf("%w: another writer of the key came between", blobstore.ErrUnavailable)
	errWrongAddress = fmt.Errorf("%w: check the account, the container and the credentials", blobstore.ErrUnavailable)
)

// classify gives an SDK error its kind. Only Azure's own word makes a key
// missing: a bare 404 may be a proxy's.
func classify(err error) error {
	switch code := azureconf.Code(err); {
	case code == "BlobNotFound":
		return azureconf.As(blobstore.ErrNotFound, err)
	case code == "ContainerNotFound", code == "ContainerBeingDeleted":
		return azureconf.As(errNoContainer, err)
	case code == "PendingCopyOperation":
		return azureconf.As(errOtherWriter, err)
	case azureconf.Status(err) == http.StatusNotFound:
		return azureconf.As(errWrongAddress, err)
	}
	return azureconf.Classify(err)
}
