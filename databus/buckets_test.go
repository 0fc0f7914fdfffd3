package databus_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	_ "github.com/claimbus/claimbus/blobstore/azurestore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	_ "github.com/claimbus/claimbus/blobstore/s3store"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestOnMinIO(t *testing.T) {
	server := testsvc.MinIO(t)
	server.Setenv(t)
	testBuckets(t, server.StoreURL(t), server.StoreURL(t), 65<<20) // copied in parts
}

func TestOnAzurite(t *testing.T) {
	account := testsvc.Azurite(t)
	account.Setenv(t)
	testBuckets(t, account.StoreURL(t), account.StoreURL(t), 5<<20)
}

type bucketDriver interface {
	blobstore.Driver
	blobstore.Importer
	blobstore.Linker
	blobstore.PrefixLister
}

// countedBucket counts the uploads to a bucket.
type countedBucket struct {
	bucketDriver
	puts atomic.Int64
}

func (c *countedBucket) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	c.puts.Add(1)
	return c.bucketDriver.Put(ctx, key, r, size)
}

func wantBytes(t *testing.T, blob databus.Blob, want []byte) {
	t.Helper()
	if got, err := readBlob(blob); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes, want %d others: %v", len(got), len(want), err)
	}
}

type answer struct {
	Status     string
	StatusCode int
	Header     http.Header
}

func browse(t *testing.T, method, address string) (answer, []byte) {
	t.Helper()
	request, err := http.NewRequestWithContext(ctx, method, address, nil)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return answer{response.Status, response.StatusCode, response.Header}, body
}

func testBuckets(t *testing.T, storeURL, otherURL string, large int) {
	open := func(location string) *blobstore.Store {
		store, err := blobstore.Open(ctx, location)
		must(t, err)
		t.Cleanup(func() { _ = store.Close() })
		return store
	}
	counted := &countedBucket{bucketDriver: open(storeURL).Driver().(bucketDriver)}
	store, other := blobstore.New(counted), open(otherURL)
	text := []byte(prose(1, 200_000))

	t.Run("DownloadURL", func(t *testing.T) {
		f := setup(t, databus.Config{Store: store})
		for _, c := range []struct {
			blob databus.Blob
			want []byte
		}{
			{databus.FromBytes([]byte{}), nil},
			{databus.FromReader(strings.NewReader("<script>")), []byte("<script>")},
			{databus.FromFile(writeFile(t, text)), text},
			{f.carry(databus.FromBytes(text)), text}, // stored compressed
		} {
			link, err := f.carry(c.blob.Downloadable()).DownloadURL(ctx, "a/\"b\"\r\n+é & 日本.html", 0)
			must(t, err)
			response, body := browse(t, http.MethodGet, link.URL)
			kind, params, _ := mime.ParseMediaType(response.Header.Get("Content-Disposition"))
			if response.StatusCode != http.StatusOK || !bytes.Equal(body, c.want) || kind != "attachment" ||
				params["filename"] != "a__b___+é & 日本.html" || response.Header.Get("Content-Type") != "application/octet-stream" {
				t.Fatalf("got %s %v %.300q", response.Status, response.Header, body)
			}
			renamed := strings.Replace(link.URL, "attachment", "inline", 1)
			for method, address := range map[string]string{http.MethodDelete: link.URL, http.MethodGet: renamed} {
				if response, _ := browse(t, method, address); response.StatusCode < 400 {
					t.Errorf("%s with a changed request: %s", method, response.Status)
				}
			}
		}
	})

	t.Run("FromObject", func(t *testing.T) {
		const name = "Reports/Q1 +größe%20?#.pdf"
		f := setup(t, databus.Config{Store: store})
		for _, data := range [][]byte{{}, text, noise(1, large)} {
			must(t, other.Driver().Put(ctx, name, bytes.NewReader(data), int64(len(data))))
			before := counted.puts.Load()
			got := f.carry(databus.FromObject(other, name))
			if uploads := counted.puts.Load() - before; uploads != 0 {
				t.Errorf("%d bytes were copied with %d uploads", len(data), uploads)
			}
			must(t, other.Driver().Put(ctx, name, bytes.NewReader(text), int64(len(text))))
			wantBytes(t, got, data)
		}
		wantBytes(t, setup(t, databus.Config{Store: store, Cipher: encrypt.Generate()}).carry(databus.FromObject(other, name)), text)
		wantBytes(t, setup(t, databus.Config{}).carry(databus.FromObject(other, name)), text)
		memory := memstore.New()
		must(t, memory.PutBytes(ctx, "key", text))
		wantBytes(t, f.carry(databus.FromObject(memory, "key")), text)

		for bad, want := range map[string]string{"missing": "not found", "": "invalid", "../x": "invalid", `a\..\x`: "invalid"} {
			_, err := f.Fit(ctx, new(databus.Envelope), attachment{databus.FromObject(other, bad)}, target(4096))
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: %v", bad, err)
			}
		}
	})

	t.Run("UploadAndErase", func(t *testing.T) {
		f := setup(t, databus.Config{Store: store})
		kept := len(f.keys())
		u, err := f.Upload(ctx, databus.FromBytes(text).Downloadable(), databus.UploadTarget{Destination: databus.Queue("scans")})
		must(t, err)
		before := counted.puts.Load()
		wantBytes(t, f.carry(u.Blob), text)
		if counted.puts.Load() != before {
			t.Error("the send uploaded again")
		}
		plan, err := janitor.PlanErase(ctx, store, janitor.Selection{IDs: []string{u.ID}})
		must(t, err)
		result, err := janitor.Erase(ctx, store, plan, janitor.EraseOptions{})
		must(t, err)
		if result.Deleted.Count != 2 || len(f.keys()) != kept+1 { // the erasure's own record
			t.Errorf("%+v leaves %v", result, f.keys())
		}
		if _, err = f.Fit(ctx, new(databus.Envelope), attachment{u.Blob}, target(4096)); !errors.Is(err, databus.ErrNoUpload) {
			t.Errorf("sending an erased upload: %v", err)
		}
	})
}

// signing is a store whose URLs lead nowhere.
type signing struct{ blobstore.Driver }

func (signing) Link(_ context.Context, key, _ string, expires time.Time) (blobstore.Link, error) {
	return blobstore.Link{URL: url.PathEscape(key), Expires: expires}, nil
}

func TestWhyThereIsNoDownloadURL(t *testing.T) {
	store := blobstore.New(signing{memstore.New().Driver()})
	f, text := setup(t, databus.Config{Store: store}), databus.FromBytes([]byte(prose(1, 200_000)))
	for reason, blob := range map[string]databus.Blob{
		"absent":              f.carry(databus.Blob{}.Downloadable()),
		"rode in its message": f.carry(databus.FromBytes([]byte("small"))),
		"compressed":          f.carry(text),
		"encrypted":           setup(t, databus.Config{Store: store, Cipher: encrypt.Generate()}).carry(text.Downloadable()),
		"only S3, Azure and":  setup(t, databus.Config{}).carry(text.Downloadable()),
	} {
		if _, err := blob.DownloadURL(ctx, "name", 0); !errors.Is(err, databus.ErrNoLink) || !strings.Contains(err.Error(), reason) {
			t.Errorf("want %q, got %v", reason, err)
		}
	}
}

func TestADownloadURLDoesNotOutliveItsBlob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := setup(t, databus.Config{Store: blobstore.New(signing{memstore.New().Driver()}), Retention: time.Hour})
		e, _ := f.fit(attachment{databus.FromBytes([]byte("x")).Downloadable()}, 4096)
		m, err := f.Fetch(ctx, e)
		must(t, err)
		var got attachment
		must(t, m.Decode(ctx, &got))
		lasts := func(want time.Duration) {
			t.Helper()
			link, err := got.File.DownloadURL(ctx, "name", 24*time.Hour)
			if want == 0 && !errors.Is(err, databus.ErrNoLink) || want > 0 && time.Until(link.Expires) != want {
				t.Fatalf("got %v, %v; want it to last %v", link, err, want)
			}
		}
		lasts(2 * time.Hour)
		time.Sleep(3 * time.Hour)
		lasts(0)
		m.Handling(ctx)
		lasts(30 * time.Minute)
		m.Close()
		lasts(0)
	})
}
