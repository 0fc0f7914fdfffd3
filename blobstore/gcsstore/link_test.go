package gcsstore

import (
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/auth"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
)

// wantSigned checks a URL as Google's "V4 signing process" describes, and downloads it.
func wantSigned(t *testing.T, s *standIn, link blobstore.Link, want []byte) {
	t.Helper()
	u, err := url.Parse(link.URL)
	must(t, err)
	query := u.Query()
	signature, err := hex.DecodeString(query.Get("X-Goog-Signature"))
	must(t, err)
	query.Del("X-Goog-Signature")
	request := strings.Join([]string{"GET", u.EscapedPath(), strings.ReplaceAll(query.Encode(), "+", "%20"), "host:" + u.Hostname() + "\n", "host", "UNSIGNED-PAYLOAD"}, "\n")
	signer, scope, _ := strings.Cut(query.Get("X-Goog-Credential"), "/")
	text := fmt.Sprintf("GOOG4-RSA-SHA256\n%s\n%s\n%x", query.Get("X-Goog-Date"), scope, sha256.Sum256([]byte(request)))
	if signer != account || !signedByAccount(text, signature) {
		t.Errorf("the account has not signed %s", link.URL)
	}
	signed, err := time.Parse("20060102T150405Z", query.Get("X-Goog-Date"))
	must(t, err)
	lifetime, err := time.ParseDuration(query.Get("X-Goog-Expires") + "s")
	must(t, err)
	if early := link.Expires.Sub(signed.Add(lifetime)); early < 0 || early > time.Second {
		t.Errorf("the URL expires at %v, and is said to at %v", signed.Add(lifetime), link.Expires)
	}

	response, err := http.Get(s.fake.Endpoint + u.RequestURI())
	must(t, err)
	defer response.Body.Close()
	blobtest.WantRest(t, response.Body, want)
	if got := response.Header.Get("Content-Disposition"); got != blobstore.Attachment("a b.pdf") {
		t.Errorf("the disposition is %q", got)
	}
}

func testLink(t *testing.T, s *standIn) {
	store, data, ctx := s.open("&key_file="+s.keyFile(accountKey())), blobtest.Content(100), t.Context()
	must(t, store.PutBytes(ctx, "dir/a+b=~", data))
	expires := time.Now().Add(48 * time.Hour).Truncate(time.Second)
	link, err := store.Link(ctx, "dir/a+b=~", "a b.pdf", expires)
	must(t, err)
	wantSigned(t, s, link, data)
	if !link.Expires.Equal(expires) {
		t.Errorf("it expires at %v, want %v", link.Expires, expires)
	}
	if _, err := s.open("").Link(ctx, "key", "", expires); !errors.Is(err, blobstore.ErrNoLink) {
		t.Errorf("with no credentials, Link = %v", err)
	}
}

type staticToken struct{}

func (staticToken) Token(context.Context) (*auth.Token, error) {
	return &auth.Token{Value: accessToken}, nil
}

func testLinkThroughIAM(t *testing.T, s *standIn) {
	ctx, expires := t.Context(), time.Now().Add(48*time.Hour)
	open := func(file string) *blobstore.Store {
		credentials := auth.NewCredentials(&auth.CredentialsOptions{TokenProvider: staticToken{}, JSON: []byte(file)})
		store, err := New(ctx, Config{Bucket: s.fake.Bucket(t), Endpoint: s.URL, Credentials: credentials})
		must(t, err)
		t.Cleanup(func() { _ = store.Close() })
		driverOf(store).iamEndpoint = s.URL + "/"
		return store
	}
	const path = "/v1/projects/-/serviceAccounts/" + account
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != path+":signBlob" || r.Header.Get("Authorization") != "Bearer "+accessToken {
			return false
		}
		var request struct{ Payload []byte }
		_ = json.NewDecoder(r.Body).Decode(&request)
		digest := sha256.Sum256(request.Payload)
		signature, _ := rsa.SignPKCS1v15(nil, accountKey(), crypto.SHA256, digest[:])
		_ = json.NewEncoder(w).Encode(map[string][]byte{"signedBlob": signature})
		return true
	})
	store := open(`{"service_account_impersonation_url": "` + s.URL + path + `:generateAccessToken"}`)
	must(t, store.PutBytes(ctx, "key", []byte("x")))
	link, err := store.Link(ctx, "key", "a b.pdf", expires)
	must(t, err)
	wantSigned(t, s, link, []byte("x"))
	if time.Until(link.Expires) > iamKeyLifetime {
		t.Errorf("it is said to work until %v, which is past its key", link.Expires)
	}

	s.refuse(everything, http.StatusForbidden, "forbidden")
	for want, store := range map[string]*blobstore.Store{"Token Creator": store, "only a service account": open(`{"type": "authorized_user"}`)} {
		_, err := store.Link(ctx, "key", "", expires)
		wantText(t, err, want)
		if !errors.Is(err, blobstore.ErrNoLink) {
			t.Errorf("Link = %v, want ErrNoLink", err)
		}
	}
}
