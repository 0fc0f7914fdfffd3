package s3store

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// naiveS3 stores request bodies as they come: it does not decode aws-chunked.
type naiveS3 struct {
	mu       sync.Mutex
	objects  map[string][]byte
	parts    map[int][]byte
	requests []*http.Request
}

func (s *naiveS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
	w.Header().Set("ETag", `"1"`)
	switch query := r.URL.Query(); {
	case query.Has("uploads"):
		s.parts = map[int][]byte{}
		fmt.Fprint(w, "<Result><UploadId>1</UploadId></Result>")
	case query.Has("partNumber"):
		number, _ := strconv.Atoi(query.Get("partNumber"))
		s.parts[number] = body
	case query.Has("uploadId"):
		var whole []byte
		for i := range len(s.parts) {
			whole = append(whole, s.parts[i+1]...)
		}
		s.objects[r.URL.Path] = whole
		fmt.Fprint(w, "<Result><ETag>1</ETag></Result>")
	case r.Method == http.MethodPut:
		s.objects[r.URL.Path] = body
	default:
		defer s.mu.Lock()
		object := s.objects[r.URL.Path]
		s.mu.Unlock()
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(object))
	}
}

func (s *naiveS3) takeRequests() []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = nil
	return requests
}

// standIn opens a store on server, and trusts its certificate through AWS_CA_BUNDLE.
func standIn(t *testing.T, server *httptest.Server) *blobstore.Store {
	t.Cleanup(server.Close)
	(&testsvc.S3{AccessKey: "access", SecretKey: "secret"}).Setenv(t)
	if server.TLS != nil {
		bundle := filepath.Join(t.TempDir(), "ca.pem")
		must(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
		t.Setenv("AWS_CA_BUNDLE", bundle)
	}
	return blobtest.Open(t, "s3://bucket/store?endpoint="+server.URL)
}

func TestServerThatDoesNotDecodeChunks(t *testing.T) {
	for name, start := range map[string]func(http.Handler) *httptest.Server{"HTTP": httptest.NewServer, "HTTPS": httptest.NewTLSServer} {
		t.Run(name, func(t *testing.T) {
			server := &naiveS3{objects: map[string][]byte{}}
			store := standIn(t, start(server))
			for _, size := range []int{0, 100, 4 << 20, 5 << 20, 17 << 20} {
				data := blobtest.Content(size)
				for _, put := range []func() error{
					func() error { return store.PutBytes(t.Context(), "key", data) },
					func() error { return store.Put(t.Context(), "key", blobtest.Stream(data), int64(size)) },
					func() error { return store.Put(t.Context(), "key", blobtest.Stream(data), -1) },
				} {
					must(t, put())
					blobtest.WantBlob(t, store, "key", data)
					requests := server.takeRequests()
					if size <= 4<<20 && len(requests) != 2 {
						t.Errorf("%d bytes took %d requests, want one each way", size, len(requests))
					}
					if size == 5<<20 && len(requests) != 3 {
						t.Errorf("%d bytes took %d requests, want one put and two gets", size, len(requests))
					}
					for _, r := range requests {
						if r.Method == http.MethodPut && (r.Header.Get("Expect") != "" || r.Header.Get("X-Amz-Content-Sha256") != "UNSIGNED-PAYLOAD") {
							t.Errorf("a put is hashed or waits to continue: %v", r.Header)
						}
					}
				}
			}
		})
	}
}

func TestMinIOsPassingDenialIsRepeated(t *testing.T) {
	data := blobtest.Content(6 << 20)
	for name, want := range map[string]error{"MinIO": nil, "AmazonS3": blobstore.ErrDenied} {
		for _, size := range []int{100, len(data)} {
			server := &naiveS3{objects: map[string][]byte{}}
			var creations atomic.Int64
			store := standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				query := r.URL.Query()
				creates := r.Method == http.MethodPut && !query.Has("uploadId") || r.Method == http.MethodPost && query.Has("uploadId")
				if w.Header().Set("Server", name); !creates || creations.Add(1) > 2 {
					server.ServeHTTP(w, r)
					return
				}
				_, _ = io.Copy(io.Discard, r.Body)
				w.WriteHeader(http.StatusForbidden)
				fmt.Fprint(w, "<Error><Code>AccessDenied</Code></Error>")
			})))
			if err := store.Put(t.Context(), "key", blobtest.Stream(data[:size]), -1); !errors.Is(err, want) {
				t.Errorf("%s, %d bytes: got %v, want %v", name, size, err, want)
			} else if err == nil {
				blobtest.WantBlob(t, store, "key", data[:size])
			}
		}
	}
}

func TestAnswersThatAreNotAMissingKey(t *testing.T) {
	for _, test := range []struct {
		status int
		code   string
		want   error
	}{
		{503, "SlowDown", blobstore.ErrUnavailable},
		{503, "", blobstore.ErrUnavailable},
		{500, "InternalError", blobstore.ErrUnavailable},
		{400, "RequestTimeout", blobstore.ErrUnavailable},
		{404, "NoSuchBucket", blobstore.ErrUnavailable},
		{404, "", blobstore.ErrUnavailable},
		{400, "KMS.DisabledException", blobstore.ErrUnavailable},
		{400, "KMS.KMSInvalidStateException", blobstore.ErrUnavailable},
		{400, "KMS.NotFoundException", blobstore.ErrUnavailable},
		{409, "NotInventedYet", blobstore.ErrUnavailable},
		{403, "AccessDenied", blobstore.ErrDenied},
		{403, "", blobstore.ErrDenied},
		{400, "ExpiredToken", blobstore.ErrDenied},
		{301, "PermanentRedirect", blobstore.ErrDenied},
	} {
		t.Run(fmt.Sprint(test.status, test.code), func(t *testing.T) {
			var requests atomic.Int64
			store := standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				w.WriteHeader(test.status)
				if test.code != "" {
					fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", test.code)
				}
			})))
			errs := blobtest.WantAllToFail(t, store, test.want)
			if int(requests.Load()) != len(errs) {
				t.Errorf("%d calls made %d requests: retrying is the Store's work", len(errs), requests.Load())
			}
		})
	}
}

func TestSuccessWithoutAResult(t *testing.T) {
	for _, body := range []string{"", "  \n", "<Error><Code>InternalError</Code></Error>"} {
		d := driverOf(standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))))
		u := d.newUpload("key")
		u.id = new("1")
		blobtest.WantKind(t, u.Whole(t.Context(), section([]byte("x"))), blobstore.ErrUnavailable)
		blobtest.WantKind(t, u.Commit(t.Context(), 1), blobstore.ErrUnavailable)
		blobtest.WantKind(t, d.copyWhole(t.Context(), "to", new("bucket/from"), ""), blobstore.ErrUnavailable)
		blobtest.WantKind(t, blobtest.ListError(t, blobstore.New(d)), blobstore.ErrUnavailable)
	}
}

func TestDeleteBatchesAndSingleFailures(t *testing.T) {
	var requests atomic.Int64
	store := standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		body, _ := io.ReadAll(r.Body)
		if r.Header.Get("Content-MD5") == "" || r.Header.Get("X-Amz-Checksum-Crc32") != "" || bytes.Count(body, []byte("<Key>")) > 1000 {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, "<DeleteResult>")
		for key, code := range map[string]string{"store/7": "AccessDenied", "store/1500": "SlowDown", "store/2000": "NoSuchKey"} {
			if strings.Contains(string(body), ">"+key+"<") {
				fmt.Fprintf(w, "<Error><Key>%s</Key><Code>%s</Code></Error>", key, code)
			}
		}
		fmt.Fprint(w, "</DeleteResult>")
	})))
	keys, errs := make([]string, 2001), make([]error, 2001)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	store.Driver().Delete(t.Context(), keys, errs)
	blobtest.WantKind(t, errs[7], blobstore.ErrDenied)
	blobtest.WantKind(t, errs[1500], blobstore.ErrUnavailable)
	errs[7], errs[1500] = nil, nil
	for _, err := range errs {
		must(t, err)
	}
	if requests.Load() != 3 {
		t.Errorf("%d requests, want 3", requests.Load())
	}
}

func TestNoCredentials(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	(&testsvc.S3{}).Setenv(t)
	for _, name := range []string{"AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"} {
		t.Setenv(name, "")
	}
	_, err := blobtest.Open(t, "s3://bucket?endpoint="+server.URL).Get(t.Context(), "key")
	blobtest.WantKind(t, err, blobstore.ErrDenied)
}
