package azurestore

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/sas"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/service"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/azureconf"
)

const octetStream = "application/octet-stream"

// Signer signs a download URL.
type Signer func(context.Context, sas.BlobSignatureValues) (sas.QueryParameters, error)

// NewWithSigner is [New] for a store that gives download URLs. The SDK's client
// does not share its credentials, so they are needed a second time.
func NewWithSigner(client *container.Client, prefix string, sign Signer) (*blobstore.Store, error) {
	store, err := New(client, prefix)
	if err == nil {
		store.Driver().(*driver).sign = sign
	}
	return store, err
}

// KeySigner signs with the account's key.
func KeySigner(key *service.SharedKeyCredential) Signer {
	return func(_ context.Context, values sas.BlobSignatureValues) (sas.QueryParameters, error) {
		return values.SignWithSharedKey(key)
	}
}

// DelegationSigner signs with a key that it asks the account for each time. The
// client's identity needs the role Storage Blob Delegator on the account.
func DelegationSigner(client *service.Client) Signer {
	return func(ctx context.Context, values sas.BlobSignatureValues) (sas.QueryParameters, error) {
		const clockSkew = 15 * time.Minute
		key, err := client.GetUserDelegationCredential(once(ctx), service.KeyInfo{
			Start:  new(time.Now().Add(-clockSkew).UTC().Format(sas.TimeFormat)),
			Expiry: new(values.ExpiryTime.Format(sas.TimeFormat)),
		}, nil)
		err = classify(err)
		if errors.Is(err, blobstore.ErrDenied) {
			return sas.QueryParameters{}, fmt.Errorf("%w: signing needs the role Storage Blob Delegator on the account: %w", blobstore.ErrNoLink, err)
		} else if err != nil {
			return sas.QueryParameters{}, err
		}
		return values.SignWithUserDelegation(key)
	}
}

// signerFor returns nil if the account's credentials cannot sign.
func signerFor(account azureconf.Account, client *service.Client) Signer {
	if account.UsesCredentialChain() {
		return DelegationSigner(client)
	}
	name, secret := account.SharedKey()
	key, err := service.NewSharedKeyCredential(name, secret)
	if secret == "" || err != nil {
		return nil
	}
	return KeySigner(key)
}

func (d *driver) Link(ctx context.Context, key, disposition string, expires time.Time) (blobstore.Link, error) {
	if d.sign == nil {
		return blobstore.Link{}, fmt.Errorf("%w: this Azure store cannot sign: open it with an account's name or key, or with azurestore.NewWithSigner", blobstore.ErrNoLink)
	}
	address, err := url.Parse(d.blob(key).URL())
	if err != nil {
		return blobstore.Link{}, errors.New("the container's URL is malformed") // its text may hold a signature
	}
	parts, err := sas.ParseURL(address.String())
	if err != nil {
		return blobstore.Link{}, errors.New("the container's URL is malformed")
	}
	values := sas.BlobSignatureValues{
		ContainerName: parts.ContainerName, BlobName: d.prefix.Name(key),
		Permissions: (&sas.BlobPermissions{Read: true}).String(), ExpiryTime: expires.UTC(),
		ContentDisposition: disposition, ContentType: octetStream,
	}
	if address.Scheme == "https" {
		values.Protocol = sas.ProtocolHTTPS
	}
	signature, err := d.sign(ctx, values)
	if err != nil {
		return blobstore.Link{}, err
	}
	address.RawQuery = signature.Encode() // in place of any signature of the client's own
	return blobstore.Link{URL: address.String(), Expires: expires}, nil
}
