package s3store

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

// Google's servers rewrite Accept-Encoding, and may delete only one key at a time.
func TestServerLikeGoogles(t *testing.T) {
	objects := &naiveS3{objects: map[string][]byte{}}
	var deleted sync.Map
	store := standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept-Encoding") != "identity" {
			t.Errorf("the server is free to compress its answer: %v", r.Header)
		}
		switch {
		case strings.Contains(r.Header.Get("Authorization"), "accept-encoding"):
			refuse(w, http.StatusForbidden, "SignatureDoesNotMatch")
		case r.URL.Query().Has("delete"):
			refuse(w, http.StatusBadRequest, "NotImplemented")
		case r.Method == http.MethodDelete && strings.HasSuffix(r.URL.Path, "missing"):
			refuse(w, http.StatusNotFound, "NoSuchKey")
		case r.Method == http.MethodDelete:
			deleted.Store(r.URL.Path, true)
		default:
			objects.ServeHTTP(w, r)
		}
	})))
	data := blobtest.Content(6 << 20)
	must(t, store.Put(t.Context(), "key", blobtest.Stream(data), -1))
	blobtest.WantBlob(t, store, "key", data)
	must(t, store.Delete(t.Context(), "key", "missing"))
	if _, ok := deleted.Load("/bucket/store/key"); !ok {
		t.Error("the key was not deleted")
	}
}

func TestOnlyR2GetsEqualParts(t *testing.T) {
	(&testsvc.S3{AccessKey: "a", SecretKey: "b"}).Setenv(t)
	for endpoint, want := range map[string]bool{"": false, "http://127.0.0.1:9000": false, "https://account.eu.r2.cloudflarestorage.com": true} {
		// Opening makes no request.
		if got := driverOf(blobtest.Open(t, "s3://bucket?endpoint="+endpoint)).partLimits().EqualParts; got != want {
			t.Errorf("%q: EqualParts is %v", endpoint, got)
		}
	}
}

func TestCopyThatTheServerWillNotMakeIsStreamed(t *testing.T) {
	// The first is S3's answer for a tagged source and no permission to read tags.
	for code, status := range map[string]int{"AccessDenied": http.StatusForbidden, "NotImplemented": http.StatusNotImplemented} {
		objects := &naiveS3{objects: map[string][]byte{"/bucket/store/from": []byte("content")}}
		store := standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Amz-Copy-Source") != "" {
				refuse(w, status, code)
				return
			}
			objects.ServeHTTP(w, r)
		})))
		must(t, store.Copy(t.Context(), "to", "from"))
		blobtest.WantBlob(t, store, "to", []byte("content"))
	}
}

func TestListingThatMayBeCutShort(t *testing.T) {
	const key = "<Name>bucket</Name><Contents><Key>store/a</Key></Contents>"
	for name, page := range map[string]string{
		"no word on more":  "<R>" + key + "</R>",
		"no token":         "<R><IsTruncated>true</IsTruncated>" + key + "</R>",
		"the same token":   "<R><IsTruncated>true</IsTruncated><NextContinuationToken>1</NextContinuationToken>" + key + "</R>",
		"a body that ends": "<R><IsTruncated>false</IsTruncated>" + key,
		"a missing key":    "",
	} {
		t.Run(name, func(t *testing.T) {
			d := driverOf(standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if page == "" {
					refuse(w, http.StatusNotFound, "NoSuchKey")
				}
				fmt.Fprint(w, page)
			}))))
			var last error
			listed := 0
			for _, err := range d.List(t.Context(), "") {
				last = err
				listed++
				if listed > 2 {
					t.Fatal("the listing goes round")
				}
			}
			blobtest.WantKind(t, last, blobstore.ErrUnavailable)
		})
	}
}

func TestUploadWhosePartsMayBeCutShortIsNotAborted(t *testing.T) {
	store := standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodDelete:
			t.Error("the upload was aborted")
		case r.URL.Query().Has("uploads"):
			fmt.Fprint(w, "<R><IsTruncated>false</IsTruncated><Upload><Key>store/a</Key><UploadId>1</UploadId><Initiated>2020-01-01T00:00:00Z</Initiated></Upload></R>")
		default:
			fmt.Fprint(w, "<R><IsTruncated>true</IsTruncated></R>")
		}
	})))
	if _, err := store.AbortUploads(t.Context(), time.Now(), false); !errors.Is(err, blobstore.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}

// S3 may send the status of a slow call before it knows that the call fails.
func TestDeleteThatFailsUnderA200(t *testing.T) {
	store := standIn(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		refuse(w, http.StatusOK, "InternalError")
	})))
	errs := make([]error, 1)
	store.Driver().Delete(t.Context(), []string{"key"}, errs)
	blobtest.WantKind(t, errs[0], blobstore.ErrUnavailable)
}
