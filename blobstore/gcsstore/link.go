package gcsstore

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"cloud.google.com/go/compute/metadata"
	"cloud.google.com/go/storage"
	"google.golang.org/api/iamcredentials/v1"
	"google.golang.org/api/option"

	"github.com/claimbus/claimbus/blobstore"
)

// iamKeyLifetime is how long Google promises that a key with which IAM has signed stays valid.
const iamKeyLifetime = 12 * time.Hour

func (d *driver) Link(ctx context.Context, key, disposition string, expires time.Time) (blobstore.Link, error) {
	account, privateKey, err := d.signingAccount(ctx)
	if err != nil {
		return blobstore.Link{}, err
	}
	options := &storage.SignedURLOptions{
		Scheme: storage.SigningSchemeV4, Method: http.MethodGet, Expires: expires, GoogleAccessID: account,
		Hostname: d.endpoint.Host, Insecure: d.endpoint.Scheme == "http",
		QueryParameters: url.Values{"response-content-disposition": {disposition}, "response-content-type": {octetStream}},
	}
	if d.billingProject != "" {
		options.QueryParameters.Set("userProject", d.billingProject)
	}
	if privateKey != "" {
		options.PrivateKey = []byte(privateKey)
	} else {
		options.SignBytes = func(text []byte) ([]byte, error) { return d.signThroughIAM(ctx, account, text) }
		if latest := time.Now().Add(iamKeyLifetime).Truncate(time.Second); latest.Before(expires) {
			options.Expires = latest
		}
	}
	signed, err := storage.SignedURL(d.bucket.BucketName(), d.prefix.Name(key), options)
	if err != nil {
		return blobstore.Link{}, err
	}
	return blobstore.Link{URL: signed, Expires: options.Expires}, nil
}

// signingAccount returns the address of the credentials' service account, and its
// key if they hold it.
func (d *driver) signingAccount(ctx context.Context) (account, privateKey string, err error) {
	if d.credentials == nil {
		return "", "", fmt.Errorf("%w: the store has no credentials to sign with", blobstore.ErrNoLink)
	}
	var file struct {
		Account       string `json:"client_email"`
		PrivateKey    string `json:"private_key"`
		Impersonation string `json:"service_account_impersonation_url"` // ends in ACCOUNT:generateAccessToken
	}
	_ = json.Unmarshal(d.credentials.JSON(), &file) // not all credentials come from a file
	if file.Impersonation != "" {
		account, _, _ = strings.Cut(path.Base(file.Impersonation), ":")
		return account, "", nil
	}
	if file.Account != "" {
		return file.Account, file.PrivateKey, nil
	}
	token, err := d.credentials.Token(ctx)
	if err != nil {
		return "", "", d.classify(err)
	}
	if token.MetadataString("auth.google.tokenSource") != "compute-metadata" {
		return "", "", fmt.Errorf("%w: only a service account can sign, and these credentials name none", blobstore.ErrNoLink)
	}
	account, err = metadata.EmailWithContext(ctx, "default")
	return account, "", d.classify(err)
}

func (d *driver) signThroughIAM(ctx context.Context, account string, text []byte) ([]byte, error) {
	iam, err := iamcredentials.NewService(ctx, option.WithHTTPClient(d.httpClient), option.WithEndpoint(d.iamEndpoint))
	if err != nil {
		return nil, err
	}
	request := &iamcredentials.SignBlobRequest{Payload: base64.StdEncoding.EncodeToString(text)}
	answer, err := iam.Projects.ServiceAccounts.SignBlob("projects/-/serviceAccounts/"+account, request).Context(ctx).Do()
	switch status(err) {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound:
		return nil, fmt.Errorf("%w: signing needs the role Service Account Token Creator on %s: %w", blobstore.ErrNoLink, account, err)
	}
	if err != nil {
		return nil, d.classify(err)
	}
	return base64.StdEncoding.DecodeString(answer.SignedBlob)
}
