package masstransit_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	_ "github.com/claimbus/claimbus/blobstore/azurestore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	_ "github.com/claimbus/claimbus/blobstore/s3store"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	"github.com/claimbus/claimbus/bus/masstransit"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const (
	id        = "ybndrfg8ejkmcpqxot1uwisza3"
	otherID   = "ybndrfg8ejkmcpqxot1uwisza4"
	inBucket  = "urn:file:" + id
	container = "https://account.blob.core.windows.net/message-data/"
)

type Scan[T any] struct{ Content T }

func (Scan[T]) MessageType() string { return "Scan" }

func scan(content string) transport.Envelope {
	return envelope(`["urn:message:Shop:Scan"]`, `{"content":`+content+`}`)
}

func ref(address string) string {
	return fmt.Sprintf(`{"data-ref":%q,"text":null,"data":null}`, address)
}

func storeWith(t *testing.T, blobs map[string]string) *blobstore.Store {
	store := memstore.New()
	for key, content := range blobs {
		must(t, store.PutBytes(t.Context(), key, []byte(content)))
	}
	return store
}

func gzipped(content string) string {
	return string(foreigntest.Gzipped(transport.Envelope{Body: []byte(content)}).Body)
}

// resolve returns the JSON that a handler of Scan[T] would decode.
func resolve[T any](t *testing.T, r masstransit.Resolver, content string, maxSize int64) (string, error) {
	e := scan(content)
	m, err := r.Unwrap(&e)
	must(t, err)
	body, _, err := m.Body(t.Context(), reflect.TypeFor[Scan[T]](), maxSize)
	return strings.TrimSuffix(strings.TrimPrefix(string(body), `{"content":`), "}"), err
}

func want[T any](t *testing.T, config bus.Config, content string, want T) {
	t.Helper()
	if got := foreigntest.Deliver[Scan[T]](t, config, scan(content)).Handled(t).Body.Content; !reflect.DeepEqual(got, want) {
		t.Errorf("%s gave %#v, want %#v", content, got, want)
	}
}

func TestTheHandlersTypeSaysWhatMessageDataHolds(t *testing.T) {
	type Page struct{ At time.Time }
	const page = `{"at":"2020-03-04T00:00:00"}`
	const encoded = "eyJhdCI6IjIwMjAtMDMtMDRUMDA6MDA6MDAifQ=="
	aPage := Page{At: time.Date(2020, 3, 4, 0, 0, 0, 0, time.UTC)}
	config := foreigntest.With(masstransit.Resolver{Bucket: storeWith(t, map[string]string{id: page})})
	for _, content := range []string{
		ref(inBucket), `{"data-ref":"` + inBucket + `"}`, `{"data":"` + encoded + `"}`,
		`{"data-ref":"urn:file:` + otherID + `","text":null,"data":"` + encoded + `"}`, // inline, so not fetched
	} {
		want(t, config, content, page)
		want(t, config, content, []byte(page))
		want(t, config, content, aPage)
		want(t, config, content, &aPage)
		want(t, config, `[`+content+`]`, []string{page})
		want(t, config, `{"a":{"content":`+content+`}}`, map[string]Scan[Page]{"a": {aPage}})
	}
	want(t, config, `{"text":"größe"}`, "größe")
	want(t, config, `{"data-ref":null,"text":"","data":null}`, new(""))
	want(t, config, `{"data-ref":null,"text":null,"data":null}`, (*Page)(nil))
	want(t, config, `{}`, []byte(nil))

	// With no type to go by, a stored value takes the form of a small one.
	want[any](t, config, ref(inBucket), map[string]any{"data-ref": inBucket, "data": encoded})
	raw := foreigntest.DeliverRaw(t, config, scan(ref(inBucket))).Handled(t).Body
	if string(raw) != `{"content":{"data-ref":"`+inBucket+`","data":"`+encoded+`"}}` {
		t.Errorf("a raw handler got %s", raw)
	}

	bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
		saved := filepath.Join(t.TempDir(), "page")
		bus.Handle(h.Endpoint(foreigntest.Queue, bus.EndpointConfig{}), func(ctx context.Context, m *bus.Message[Scan[databus.Blob]]) error {
			return m.Body.Content.SaveTo(ctx, saved)
		})
		foreigntest.Put(t, h, scan(ref(inBucket)))
		h.Settle()
		if got, err := os.ReadFile(saved); err != nil || string(got) != page {
			t.Errorf("a Blob held %q, %v; the dead letters are %+v", got, err, h.DeadLetters())
		}
	})
}

func TestObjectsThatAreNotMessageData(t *testing.T) {
	type Comment struct{ Text, Data string }
	type Reference struct {
		Address string `json:"data-ref"`
	}
	want(t, config, `{"text":"hi","data":"e30="}`, Comment{"hi", "e30="})
	want(t, config, `{"text":"hi"}`, map[string]string{"text": "hi"})
	want(t, config, ref(inBucket), Reference{inBucket})
	// A property that the handler does not have is not fetched.
	want(t, config, `"a","other":`+ref(inBucket), "a")
}

func TestAddresses(t *testing.T) {
	share := t.TempDir()
	for _, folder := range []string{"none", "2020/03/04/05"} {
		must(t, os.MkdirAll(filepath.Join(share, folder), 0o700))
		must(t, os.WriteFile(filepath.Join(share, folder, id), []byte(folder), 0o600))
	}
	r := masstransit.Resolver{
		Share:     share,
		Bucket:    storeWith(t, map[string]string{id: "bucket", "secret": "x"}),
		Container: storeWith(t, map[string]string{"a/b": "container", "c.gz": gzipped("unpacked"), "cut.gz": gzipped("unpacked")[:20], "binary": "\xff"}),
	}
	for address, want := range map[string]string{
		"urn:file:none:" + id: "none", "urn:file:2020:03:04:05:" + id: "2020/03/04/05", inBucket: "bucket",
		container + "a/b": "container", container + "a%2Fb?sig=secret": "container", container + "c.gz": "unpacked",
		"http://127.0.0.1:10000/devstoreaccount1/message-data/a/b": "container", "http://azurite:10000/devstoreaccount1/message-data/a/b": "container",
	} {
		if got, err := resolve[string](t, r, ref(address), 1000); err != nil || got != `"`+want+`"` {
			t.Errorf("%s gave %s, %v", address, got, err)
		}
	}
	for address, cause := range map[string]string{
		"urn:file:..:" + id: "not an address", "urn:file:secret": "not an address", "urn:msgdata:" + id: "not an address",
		"file://" + share + "/none/" + id: "not an address", "": "not an address", "http://a b/?sig=hidden": "not a URI",
		container + "a/../a/b?sig=hidden": "invalid key", container: "invalid key", container + "cut.gz": "unpacking", container + "binary": "not UTF-8",
	} {
		_, err := resolve[string](t, r, ref(address), 1000)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), `"content"`) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%s: want %q, got %v", address, cause, err)
		}
	}
	for address, cause := range map[string]string{"urn:file:none:" + id: "no Share", inBucket: "no Bucket", container + "a": "no Container"} {
		foreigntest.Deliver[Scan[string]](t, config, scan(ref(address))).Dead(t, cause)
	}
	foreigntest.Deliver[Scan[Order]](t, foreigntest.With(r), scan(ref(inBucket))).Dead(t, "not JSON")
	foreigntest.Deliver[Scan[[]byte]](t, config, scan(`{"data":"*"}`)).Dead(t, "not base64")
}

func TestTheLimitCoversAllMessageDataTogether(t *testing.T) {
	type Chain struct{ Next []Chain }
	r := masstransit.Resolver{
		Bucket:    storeWith(t, map[string]string{id: strings.Repeat("a", 400), otherID: `{"next":[` + ref("urn:file:"+otherID) + `]}`}),
		Container: storeWith(t, map[string]string{"bomb.gz": gzipped(strings.Repeat("a", 100_000))}),
	}
	two := ref(inBucket) + "," + ref(inBucket)
	_, err := resolve[[]string](t, r, "["+two+"]", 1000)
	must(t, err)
	_, three := resolve[[]string](t, r, "["+two+","+ref(inBucket)+"]", 1000)
	_, packed := resolve[string](t, r, ref(container+"bomb.gz"), 1000)
	_, endless := resolve[Chain](t, r, ref("urn:file:"+otherID), 1000)
	for _, err := range []error{three, packed, endless} {
		if !errors.Is(err, bus.ErrTooLarge) {
			t.Errorf("got %v", err)
		}
	}
}

func TestALateBlobIsWaitedFor(t *testing.T) {
	bucket := memstore.New()
	bustest.RunWith(t, foreigntest.With(masstransit.Resolver{Bucket: bucket}), func(t *testing.T, h *bustest.Harness) {
		var got string
		bus.Handle(h.Endpoint(foreigntest.Queue, bus.EndpointConfig{}), func(_ context.Context, m *bus.Message[Scan[string]]) error {
			got += fmt.Sprint(m.Body.Content, m.Attempt)
			return nil
		})
		foreigntest.Put(t, h, scan(ref(inBucket)))
		h.Advance(time.Minute)
		must(t, bucket.PutBytes(t.Context(), id, []byte("late")))
		h.Settle()
		if _, err := bucket.Get(t.Context(), id); got != "late1" || err != nil {
			t.Errorf("got %q; reading the blob again: %v", got, err)
		}
	})
}

func TestRealStores(t *testing.T) {
	check := func(t *testing.T, url, key, address string, resolver func(*blobstore.Store) masstransit.Resolver) {
		store, err := blobstore.Open(t.Context(), url)
		must(t, err)
		defer store.Close()
		if _, err := resolve[string](t, resolver(store), ref(address), 1000); !errors.Is(err, blobstore.ErrNotFound) {
			t.Errorf("before the blob is there: %v", err)
		}
		must(t, store.PutBytes(t.Context(), key, []byte("hello")))
		if got, err := resolve[string](t, resolver(store), ref(address), 1000); err != nil || got != `"hello"` {
			t.Errorf("got %s, %v", got, err)
		}
	}
	t.Run("Azurite", func(t *testing.T) {
		azure := testsvc.Azurite(t)
		azure.Setenv(t)
		name := azure.Container(t)
		check(t, "azblob://"+name, messageID, "http://127.0.0.1:10000/devstoreaccount1/"+name+"/"+messageID,
			func(s *blobstore.Store) masstransit.Resolver { return masstransit.Resolver{Container: s} })
	})
	t.Run("MinIO", func(t *testing.T) {
		minio := testsvc.MinIO(t)
		minio.Setenv(t)
		check(t, minio.StoreURL(t), id, inBucket, func(s *blobstore.Store) masstransit.Resolver { return masstransit.Resolver{Bucket: s} })
	})
}
