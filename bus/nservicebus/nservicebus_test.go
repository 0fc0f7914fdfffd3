package nservicebus_test

// The messages here follow a description of the format. NServiceBus wrote none of them.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	_ "github.com/claimbus/claimbus/blobstore/azurestore"
	_ "github.com/claimbus/claimbus/blobstore/filestore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
	"github.com/claimbus/claimbus/bus/nservicebus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const (
	hour     = "2020-03-04_05"
	guid     = "0f8fad5b-d9cb-469f-a165-70867728950e"
	bomGUID  = "1f8fad5b-d9cb-469f-a165-70867728950e"
	cutGUID  = "2f8fad5b-d9cb-469f-a165-70867728950e"
	lateGUID = "3f8fad5b-d9cb-469f-a165-70867728950e"
	onShare  = hour + "/" + guid
	hello    = `"aGVsbG8="`
	wrapped  = `{"Name":"a","Image":{"Key":"K","HasValue":true}}`
	byKey    = "NServiceBus.DataBus.K"
	byName   = "NServiceBus.DataBus.Shop.Messages.Scan.Image"
)

type Scan struct {
	Name  string
	Image []byte
}

type headers = map[string]string

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// share is a folder as NServiceBus would have filled it.
func share(t *testing.T) nservicebus.Resolver {
	dir := filepath.Join(t.TempDir(), "share")
	must(t, os.MkdirAll(filepath.Join(dir, hour), 0o700))
	for name, content := range map[string]string{
		onShare: hello, hour + "/" + bomGUID: "\ufeff" + hello, hour + "/" + cutGUID: hello[:5], "../" + guid: `"outside"`,
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Unix(1e9, 0)))
	}
	return nservicebus.Resolver{Share: dir}
}

func resolve(t *testing.T, r nservicebus.Resolver, body string, h headers, maxSize int64) (string, error) {
	got, err := r.Resolve(t.Context(), &transport.Envelope{Body: []byte(body), Headers: h}, maxSize)
	return strings.ReplaceAll(string(got), " ", ""), err
}

func TestAShareIsOnlyReadAndItsAbsenceIsWaitedOut(t *testing.T) {
	r := share(t)
	if _, err := resolve(t, r, wrapped, headers{byKey: hour + "/" + lateGUID}, 1000); !errors.Is(err, blobstore.ErrNotFound) {
		t.Errorf("a missing file: %v", err)
	}
	if entries, err := os.ReadDir(r.Share); err != nil || len(entries) != 1 {
		t.Errorf("the share holds %v, %v", entries, err)
	}
	must(t, os.RemoveAll(r.Share))
	if _, err := resolve(t, r, wrapped, headers{byKey: onShare}, 1000); !errors.Is(err, blobstore.ErrUnavailable) {
		t.Errorf("a missing share: %v", err)
	}
}

func TestBothFormsAndEveryKindOfKey(t *testing.T) {
	r := share(t)
	want := `{"Name":"a","Image":` + hello + `}`
	for _, key := range []string{onShare, hour + `\` + guid, hour + "/" + bomGUID} {
		for body, header := range map[string]string{
			wrapped: byKey, "\ufeff" + wrapped: byKey, `{"Name":"a", "Image": {"hasValue":true, "key":"K"}}`: byKey,
			`{"Name":"a","Image":null}`: byName, `{"Name":"a","image":null}`: byName, `{"Name":"a"}`: byName,
		} {
			if got, err := resolve(t, r, body, headers{header: key}, 1000); err != nil || !strings.EqualFold(got, want) || !strings.Contains(got, hello) {
				t.Errorf("%s at %s: got %s, %v", body, key, got, err)
			}
		}
	}
}

func TestAnAzureContainer(t *testing.T) {
	azure := testsvc.Azurite(t)
	azure.Setenv(t)
	store, err := blobstore.Open(t.Context(), "azblob://"+azure.Container(t))
	must(t, err)
	defer store.Close()
	r := nservicebus.Resolver{Container: store}
	if _, err := resolve(t, r, wrapped, headers{byKey: guid}, 1000); !errors.Is(err, blobstore.ErrNotFound) {
		t.Errorf("before the blob is there: %v", err)
	}
	must(t, store.PutBytes(t.Context(), guid, []byte(hello)))
	if got, err := resolve(t, r, wrapped, headers{byKey: guid}, 1000); err != nil || !strings.Contains(got, hello) {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestWhatHasNoClaim(t *testing.T) {
	theirs := headers{"NServiceBus.MessageId": "1"}
	for body, want := range map[string]string{
		`{"Image":{"Key":null,"HasValue":false}}`:       `{"Image":null}`,
		`{"Pair":{"Key":"K","HasValue":true,"More":1}}`: "", `{"Pair":{"Key":"K"}}`: "", `<xml/>`: "", `{}`: "", ``: "",
	} {
		if want == "" {
			want = body
		}
		if got, err := resolve(t, nservicebus.Resolver{}, body, theirs, 1000); err != nil || got != want {
			t.Errorf("%s became %s, %v", body, got, err)
		}
	}
	if got, err := resolve(t, nservicebus.Resolver{}, wrapped, nil, 1000); err != nil || got != wrapped {
		t.Errorf("another library's message became %s, %v", got, err)
	}
}

func TestBadClaimsAreErrors(t *testing.T) {
	r := share(t)
	for _, key := range []string{"", "../" + guid, `..\` + guid, hour + "/../../" + guid, filepath.Join(r.Share, "..", guid), guid + "\n", "blobs/" + guid, hour + "/" + cutGUID} {
		if got, err := resolve(t, r, wrapped, headers{byKey: key}, 1000); !errors.Is(err, databus.ErrCorrupt) {
			t.Errorf("the key %q gave %s, %v", key, got, err)
		}
	}
	for want, m := range map[string]struct {
		body    string
		headers headers
	}{
		"with no header":         {wrapped, headers{"NServiceBus.MessageId": "1"}},
		"belongs to no property": {`{"Inner":` + wrapped + `}`, headers{byKey: guid}},
		"already has a value":    {`{"Image":"x"}`, headers{byName: guid}},
		"must be a JSON object":  {wrapped + "x", headers{byKey: guid}},
	} {
		if got, err := resolve(t, r, m.body, m.headers, 1000); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %s, %v", want, got, err)
		}
	}
	for key, want := range map[string]string{guid: "no Container", onShare: "no Share"} {
		if _, err := resolve(t, nservicebus.Resolver{}, wrapped, headers{byKey: key}, 1000); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	if os.Symlink(filepath.Join(r.Share, "..", guid), filepath.Join(r.Share, hour, lateGUID)) == nil {
		if got, err := resolve(t, r, wrapped, headers{byKey: hour + "/" + lateGUID}, 1000); err == nil {
			t.Errorf("a link out of the share gave %s", got)
		}
	}
}

func TestTheLimitCoversAllPropertiesTogether(t *testing.T) {
	r := share(t)
	r.Container = memstore.New()
	must(t, r.Container.PutBytes(t.Context(), guid, []byte(hello)))
	claims := headers{"NServiceBus.DataBus.T.A": onShare, "NServiceBus.DataBus.T.B": guid}
	want := `{"A":` + hello + `,"B":` + hello + `}`
	for limit := range len(want) + 2 {
		if got, err := resolve(t, r, `{}`, claims, int64(limit)); limit < len(want) && !errors.Is(err, bus.ErrTooLarge) || limit >= len(want) && got != want {
			t.Errorf("with a limit of %d: %s, %v", limit, got, err)
		}
	}
}

func TestTypeNames(t *testing.T) {
	for types, want := range map[string][2]string{
		"Shop.Scan, Shop, Version=1.0.0.0, Culture=neutral;Shop.IScan, Shop": {"Scan", "Shop.Scan"},
		"Shop.Outer+Scan;Shop.IScan":                                         {"Scan", "Shop.Outer+Scan"},
		"Shop.Page`1[[System.String, mscorlib]], Shop":                       {"Page", "Shop.Page"},
		" Scan ": {"Scan", "Scan"},
	} {
		for i, r := range []nservicebus.Resolver{{}, {FullTypeNames: true}} {
			e := transport.Envelope{ID: "broker's", Headers: headers{"NServiceBus.EnclosedMessageTypes": types}}
			if !r.Identify(&e) || e.Type != want[i] || e.ID != "broker's" {
				t.Errorf("%q gave %+v", types, e)
			}
		}
	}
}

func TestAnEndpointRoutesRetriesAndWaitsForALateBlob(t *testing.T) {
	type Other struct{}
	// The longer name leaves no room for a retry's headers, so its body moves to the bus's store.
	for _, name := range []string{"a", strings.Repeat("a", 3800)} {
		theirs := memstore.New()
		config := bus.Config{Resolvers: []transport.Resolver{nservicebus.Resolver{Container: theirs}}, MaxMessageSize: 4096, Logger: slog.New(slog.DiscardHandler)}
		bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
			var got []string
			ep := h.Endpoint("scans", bus.EndpointConfig{})
			bus.Handle(ep, func(context.Context, *bus.Message[Other]) error { return nil })
			bus.Handle(ep, func(ctx context.Context, m *bus.Message[Scan]) error {
				if got = append(got, fmt.Sprintf("%s %d %s %v", m.ID, m.Attempt, m.Body.Image, m.Body.Name == name)); m.Attempt == 1 {
					return errors.New("not yet")
				}
				_, err := h.Bus.Send(ctx, "scans", Other{}, func(out *bus.Outgoing) { out.Headers = m.Headers })
				return err
			})
			h.Settle()
			errs := make([]error, 1)
			h.Bus.Transport().Send(t.Context(), transport.Address{Name: "scans"}, []transport.Outgoing{{Envelope: transport.Envelope{
				ID: "broker's", Body: fmt.Appendf(nil, `{"Name":%q,"Image":null}`, name),
				Headers: headers{"NServiceBus.MessageId": "theirs", "NServiceBus.EnclosedMessageTypes": "Shop.Messages.Scan, Shop", byName: lateGUID},
			}}}, errs)
			must(t, errs[0])
			h.Advance(time.Minute)
			must(t, theirs.PutBytes(t.Context(), lateGUID, []byte(hello)))
			h.Settle()

			// The message that copied their headers is still the bus's own.
			if strings.Join(got, ";") != "theirs 1 hello true;theirs 2 hello true" || len(h.Attempts()) != 3 || len(h.DeadLetters()) > 0 {
				t.Errorf("got %q, and the dead letters %+v", got, h.DeadLetters())
			}
			moved := false
			for range h.Bus.Store().Walk(t.Context(), layout.BlobRoot) {
				moved = true
			}
			if moved != (len(name) > 1) {
				t.Errorf("with a name of %d bytes, moved is %v", len(name), moved)
			}
		})
	}
}

func TestTheJanitorLeavesTheirBlobs(t *testing.T) {
	r := share(t)
	store, err := blobstore.Open(t.Context(), r.Share) // even with the bus's store in the same place
	must(t, err)
	defer store.Close()
	r.Container = store
	must(t, store.PutBytes(t.Context(), guid, []byte(hello)))
	expired := layout.NewFolder(databus.Queue("q"), time.Unix(1e9, 0), time.Hour).Dir() + "/" + guid + "." + databus.Digest(nil)
	must(t, store.PutBytes(t.Context(), expired, nil))
	_, err = janitor.Sweep(t.Context(), store, janitor.Config{MaxAge: time.Hour})
	must(t, err)
	if _, err := store.Get(t.Context(), expired); !errors.Is(err, blobstore.ErrNotFound) {
		t.Fatalf("the sweep left its own blob: %v", err)
	}
	for _, key := range []string{guid, hour + "/" + guid} {
		_, err := resolve(t, r, wrapped, headers{byKey: key}, 1000)
		must(t, err)
	}
}
