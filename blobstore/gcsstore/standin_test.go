package gcsstore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// standIn lies in front of fake-gcs-server, and adds what Google documents and that
// lacks: tokens, one write a second for each name, and resumable uploads that take a
// chunk twice and check their checksum.
type standIn struct {
	*httptest.Server
	t    *testing.T
	fake *testsvc.GCS
	next http.Handler

	// intercept sees each request first, and reports whether it has answered.
	intercept  atomic.Pointer[func(http.ResponseWriter, *http.Request) bool]
	needToken  atomic.Bool
	oneASecond atomic.Bool
	throttled  atomic.Int64

	mu       sync.Mutex
	written  map[string]time.Time
	sessions map[string]*session
}

type session struct {
	bucket, name string
	data         []byte
	result       []byte
}

const (
	account     = "app@project.iam.gserviceaccount.com"
	accessToken = "secret-access-token"
)

func newStandIn(t *testing.T, fake *testsvc.GCS) *standIn {
	target, err := url.Parse(fake.Endpoint)
	must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: 64}
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	s := &standIn{t: t, fake: fake, next: proxy, written: map[string]time.Time{}, sessions: map[string]*session{}}
	s.Server = httptest.NewServer(s)
	t.Cleanup(s.Close)
	return s
}

func (s *standIn) location() string { return "gs://" + s.fake.Bucket(s.t) + "/store?endpoint=" + s.URL }

func (s *standIn) open(params string) *blobstore.Store {
	return blobtest.Open(s.t, s.location()+params)
}

func (s *standIn) on(intercept func(http.ResponseWriter, *http.Request) bool) {
	s.intercept.Store(&intercept)
}

// refuse answers the requests that match with an error, and lets all others pass.
func (s *standIn) refuse(matches func(*http.Request) bool, code int, reason string) {
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		if !matches(r) {
			return false
		}
		_, _ = io.Copy(io.Discard, r.Body)
		fail(w, code, reason)
		return true
	})
}

func fail(w http.ResponseWriter, code int, reason string) {
	w.WriteHeader(code)
	_, _ = fmt.Fprintf(w, `{"error": {"code": %d, "message": "no", "errors": [{"reason": %q, "message": "no"}]}}`, code, reason)
}

func everything(*http.Request) bool { return true }
func nothing(*http.Request) bool    { return false }
func isChunk(r *http.Request) bool  { return r.URL.Query().Has("upload_id") }
func isCopy(r *http.Request) bool   { return strings.Contains(r.URL.Path, "/rewriteTo/") }
func isListing(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, "/o")
}

func isBucketGet(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Count(r.URL.Path, "/") == strings.Count("/storage/v1/b/name", "/")
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if intercept := s.intercept.Load(); intercept != nil && (*intercept)(w, r) {
		return
	}
	query := r.URL.Query()
	switch {
	case r.URL.Path == "/token":
		s.serveToken(w, r)
	case s.needToken.Load() && r.Header.Get("Authorization") != "Bearer "+accessToken:
		fail(w, http.StatusUnauthorized, "required")
	case isChunk(r):
		s.serveChunk(w, r)
	case query.Get("uploadType") == "resumable":
		id := "secret-" + rand.Text()
		s.mu.Lock()
		s.sessions[id] = &session{bucket: strings.Split(r.URL.Path, "/")[5], name: query.Get("name")}
		s.mu.Unlock()
		w.Header().Set("Location", "http://"+r.Host+r.URL.Path+"?uploadType=resumable&upload_id="+id)
	case r.Method != http.MethodGet && !s.mayWrite(r):
		_, _ = io.Copy(io.Discard, r.Body)
		s.throttled.Add(1)
		fail(w, http.StatusTooManyRequests, "rateLimitExceeded")
	default:
		s.next.ServeHTTP(w, r)
	}
}

func (s *standIn) mayWrite(r *http.Request) bool {
	name := cmp.Or(r.URL.Query().Get("name"), r.URL.Path[strings.LastIndex(r.URL.Path, "/o/")+3:])
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.oneASecond.Load() && time.Since(s.written[name]) < time.Second {
		return false
	}
	s.written[name] = time.Now()
	return true
}

func (s *standIn) serveChunk(w http.ResponseWriter, r *http.Request) {
	chunk, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	upload := s.sessions[r.URL.Query().Get("upload_id")]
	span, total, _ := strings.Cut(r.Header.Get("Content-Range"), "/")
	start := len(upload.data)
	_, _ = fmt.Sscanf(span, "bytes %d-", &start)
	if known := len(upload.data) - start; known < len(chunk) { // bytes that it has are ignored
		upload.data = append(upload.data, chunk[known:]...)
	}
	if total == "*" {
		w.Header().Set("X-Http-Status-Code-Override", "308")
		return
	}
	sum := binary.BigEndian.AppendUint32(nil, crc32.Checksum(upload.data, crc32.MakeTable(crc32.Castagnoli)))
	if stated := r.Header.Get("X-Goog-Hash"); stated != "" && stated != "crc32c="+base64.StdEncoding.EncodeToString(sum) {
		fail(w, http.StatusBadRequest, "invalid")
		return
	}
	if upload.result == nil {
		address := "/upload/storage/v1/b/" + upload.bucket + "/o?uploadType=media&name=" + url.QueryEscape(upload.name)
		answer := httptest.NewRecorder()
		s.next.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, address, bytes.NewReader(upload.data)))
		upload.result = answer.Body.Bytes()
	}
	_, _ = w.Write(upload.result)
}

var accountKey = sync.OnceValue(newKey)

func newKey() *rsa.PrivateKey {
	key, _ := rsa.GenerateKey(rand.Reader, 2048) // fails only for a bad size
	return key
}

func signedByAccount(text string, signature []byte) bool {
	digest := sha256.Sum256([]byte(text))
	return rsa.VerifyPKCS1v15(&accountKey().PublicKey, crypto.SHA256, digest[:], signature) == nil
}

// serveToken takes a JWT that the account's key has signed.
func (s *standIn) serveToken(w http.ResponseWriter, r *http.Request) {
	jwt := r.FormValue("assertion")
	dot := strings.LastIndexByte(jwt, '.')
	signature, _ := base64.RawURLEncoding.DecodeString(jwt[dot+1:])
	if !signedByAccount(jwt[:dot], signature) {
		http.Error(w, `{"error": "invalid_grant", "error_description": "Invalid JWT Signature."}`, http.StatusBadRequest)
		return
	}
	_, _ = fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": 3600}`, accessToken)
}

// keyFile writes a service account's key, whose tokens come from the stand-in.
func (s *standIn) keyFile(key *rsa.PrivateKey) string {
	file, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": account, "token_uri": s.URL + "/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	must(s.t, err)
	path := filepath.Join(s.t.TempDir(), "key.json")
	must(s.t, os.WriteFile(path, file, 0o600))
	return path
}
