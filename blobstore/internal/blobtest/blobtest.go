// Package blobtest holds the helpers and fault scenarios that the tests of the
// S3, Azure and SQL stores share.
package blobtest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
)

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Open opens a store until the test ends.
func Open(t *testing.T, location string) *blobstore.Store {
	t.Helper()
	store, err := blobstore.Open(t.Context(), location)
	Must(t, err)
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// Content is size random bytes.
func Content(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data) // never fails
	return data
}

// Stream can only be read once, in order.
func Stream(data []byte) io.Reader { return struct{ io.Reader }{bytes.NewReader(data)} }

// Midway is an empty reader that runs when it is read, for io.MultiReader.
type Midway func()

func (m Midway) Read([]byte) (int, error) {
	m()
	return 0, io.EOF
}

// WantBlob checks the content of a key.
func WantBlob(t *testing.T, store *blobstore.Store, key string, want []byte) {
	t.Helper()
	body, err := store.Get(t.Context(), key)
	Must(t, err)
	defer body.Close()
	WantRest(t, body, want)
}

// WantRest checks what is left to read of r.
func WantRest(t *testing.T, r io.Reader, want []byte) {
	t.Helper()
	got := bytes.NewBuffer(make([]byte, 0, len(want)+bytes.MinRead))
	_, err := got.ReadFrom(r)
	Must(t, err)
	if !bytes.Equal(got.Bytes(), want) {
		t.Fatalf("read %d bytes that differ from the %d that were put", got.Len(), len(want))
	}
}

// WantKind checks that err is of one kind and no other, and holds no secret.
func WantKind(t *testing.T, err, want error, secrets ...string) {
	t.Helper()
	for _, kind := range []error{blobstore.ErrNotFound, blobstore.ErrUnavailable, blobstore.ErrDenied} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Fatalf("got %v, want only %v", err, want)
		}
	}
	for _, secret := range secrets {
		if strings.Contains(err.Error(), secret) {
			t.Fatalf("the error holds a secret: %v", err)
		}
	}
}

// ListError is the error, if any, that starts the driver's listing of the top.
func ListError(t *testing.T, store *blobstore.Store) error {
	for _, err := range store.Driver().List(t.Context(), "") {
		return err
	}
	return nil
}

// WantAllToFail makes each of the driver's calls once, checks its error with
// [WantKind], and returns the errors.
func WantAllToFail(t *testing.T, store *blobstore.Store, want error, secrets ...string) []error {
	t.Helper()
	driver, ctx := store.Driver(), t.Context()
	errs := make([]error, 1)
	driver.Delete(ctx, []string{"key"}, errs)
	_, err := driver.Get(ctx, "key", 0)
	errs = append(errs, err, ListError(t, store), driver.Put(ctx, "key", strings.NewReader("x"), 1))
	if copier, ok := driver.(blobstore.Copier); ok {
		errs = append(errs, copier.Copy(ctx, "to", "key"))
	}
	if aborter, ok := driver.(blobstore.UploadAborter); ok {
		_, err := aborter.AbortUploads(ctx, time.Now(), false)
		errs = append(errs, err)
	}
	for _, err := range errs {
		WantKind(t, err, want, secrets...)
	}
	return errs
}
