package encrypt_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

type Scan struct {
	Notes  string
	Thumb  []byte
	Image  databus.Blob
	Fields []string
}

var quiet = slog.New(slog.DiscardHandler)

func readBlob(ctx context.Context, b databus.Blob) ([]byte, error) {
	r, err := b.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

func readImage(ctx context.Context, m *bus.Message[Scan]) error {
	_, err := readBlob(ctx, m.Body.Image)
	return err
}

// setBody also repairs the digest, which is no secret, so that only the cipher can tell.
func setBody(e *databus.Envelope, body []byte) {
	e.Headers[databus.FormatHeader] = strings.Replace(e.Headers[databus.FormatHeader], databus.Digest(e.Body), databus.Digest(body), 1)
	e.Body = body
}

func flipped(data []byte) []byte {
	data = bytes.Clone(data)
	data[len(data)-1] ^= 1
	return data
}

func blobsOf(t *testing.T, store *blobstore.Store, e *databus.Envelope) map[string][]byte {
	blobs := map[string][]byte{}
	for entry, err := range store.Walk(t.Context(), layout.BlobRoot) {
		must(t, err)
		if strings.Contains(entry.Key, databus.MessageUUID(e.ID).String()) {
			r, err := store.Get(t.Context(), entry.Key)
			must(t, err)
			blobs[entry.Key], err = io.ReadAll(r)
			must(t, errors.Join(err, r.Close()))
		}
	}
	return blobs
}

func TestChangedBodiesAndBlobsAreCorrupt(t *testing.T) {
	type change struct {
		envelope func(e, twin *databus.Envelope)
		blob     func(own, twins []byte) []byte
	}
	// The twin has the same content, so its digests match too.
	changes := map[string]change{
		"nothing":      {},
		"altered body": {envelope: func(e, _ *databus.Envelope) { setBody(e, flipped(e.Body)) }},
		"cut body":     {envelope: func(e, _ *databus.Envelope) { setBody(e, e.Body[:len(e.Body)-1]) }},
		"swapped body": {envelope: func(e, twin *databus.Envelope) { e.Body, e.Headers = twin.Body, twin.Headers }},
		"other type":   {envelope: func(e, _ *databus.Envelope) { e.Type = "" }},
		"altered blob": {blob: func(own, _ []byte) []byte { return flipped(own) }},
		"cut blob":     {blob: func(own, _ []byte) []byte { return own[:min(len(own)-1, headerSize+segment)] }},
		"empty blob":   {blob: func(_, _ []byte) []byte { return nil }},
		"swapped blob": {blob: func(_, twins []byte) []byte { return twins }},
	}
	forms := map[string]Scan{
		"property": {Thumb: noise(300_000)}, "stream": {Image: databus.FromBytes(noise(300_000))}, "whole body": {Fields: manyFields("")},
	}
	for form, scan := range forms {
		for name, c := range changes {
			t.Run(form+"/"+name, func(t *testing.T) {
				bustest.RunWith(t, bus.Config{Cipher: encrypt.Generate(), MaxMessageSize: 4096, Logger: quiet}, func(t *testing.T, h *bustest.Harness) {
					bus.Handle(h.Endpoint("scans", bus.EndpointConfig{}), readImage)
					fit := func() *databus.Envelope {
						e := &databus.Envelope{Type: "Scan"}
						_, err := h.Bus.DataBus().Fit(t.Context(), e, scan, databus.Target{Destination: databus.Queue("scans"), Limit: 3000})
						must(t, err)
						return e
					}
					e, twin, store := fit(), fit(), h.Bus.Store()
					if c.envelope != nil {
						c.envelope(e, twin)
					}
					if c.blob != nil {
						twins := slices.Collect(maps.Values(blobsOf(t, store, twin)))
						for key, own := range blobsOf(t, store, e) {
							must(t, store.PutBytes(t.Context(), key, c.blob(own, twins[0])))
						}
					}
					_, err := h.Bus.Replay(t.Context(), "scans", e).Wait(t.Context())
					must(t, err)
					h.Settle()
					result := bustest.Result{Attempts: h.Attempts(), DeadLetters: h.DeadLetters()}
					want := "corrupt"
					if form == "whole body" && name == "swapped body" { // its claim now names a blob that is not there
						want = "blob-not-found"
					}
					if result.Handled() != (name == "nothing") || name != "nothing" && result.DeadLetters[0].Reason != want {
						t.Errorf("got %+v", result)
					}
				})
			})
		}
	}
}

func TestPlaintextIsRefusedUnlessAccepted(t *testing.T) {
	for _, accept := range []bool{false, true} {
		config := bus.Config{Cipher: encrypt.Generate(), AcceptPlaintext: accept, Logger: quiet}
		bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
			bus.Handle(h.Endpoint("scans", bus.EndpointConfig{}), readImage)
			old, err := bus.Open(t.Context(), bus.Config{Transport: h.Bus.Transport(), Store: h.Bus.Store(), MaxMessageSize: 4096})
			must(t, err)
			defer old.Close()
			for _, scan := range []Scan{{}, {Image: databus.FromBytes(noise(9000))}, {Fields: manyFields("")}} {
				_, err := old.Send(t.Context(), "scans", scan)
				must(t, err)
			}
			h.Settle()
			handled, dead := len(h.Attempts()), h.DeadLetters()
			if accept && (handled != 3 || len(dead) != 0) || !accept && (handled != 0 || len(dead) != 3 || !strings.Contains(dead[0].Error, "AcceptPlaintext")) {
				t.Errorf("AcceptPlaintext %v: handled %d, dead letters %+v", accept, handled, dead)
			}
		})
	}
}

func TestALateKeyIsWaitedForWithNoAttemptUsed(t *testing.T) {
	old := encrypt.Generate()
	added, id := old.Add()
	promoted, err := added.Promote(id)
	must(t, err)
	for _, before := range []bus.Config{{Cipher: old}, {}} {
		synctest.Test(t, func(t *testing.T) {
			broker, store := memqueue.New(memqueue.Config{MaxMessageSize: 4096}), memstore.New()
			deploy := func(config bus.Config) *bus.Bus {
				config.Transport, config.Store, config.Logger = broker, store, quiet
				b, err := bus.Open(t.Context(), config)
				must(t, err)
				return b
			}
			sender := deploy(bus.Config{Cipher: promoted})
			defer sender.Close()
			for _, scan := range []Scan{{}, {Image: databus.FromBytes(noise(9000))}, {Fields: manyFields("")}} {
				_, err := sender.Send(t.Context(), "scans", scan)
				must(t, err)
			}
			consumeForAnHour := func(config bus.Config) bus.EndpointStats {
				b := deploy(config)
				defer b.Close()
				ep := b.Endpoint("scans", bus.EndpointConfig{Backoff: []time.Duration{}})
				bus.Handle(ep, func(ctx context.Context, m *bus.Message[Scan]) error {
					if m.Attempt != 1 {
						t.Errorf("attempt %d", m.Attempt)
					}
					return readImage(ctx, m)
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				must(t, ep.Run(ctx))
				return ep.Stats()
			}
			if stats := consumeForAnHour(before); stats.Handled+stats.DeadLettered+stats.Retried > 0 || stats.Deferred < 3 {
				t.Errorf("without the key: %+v", stats)
			}
			if stats := consumeForAnHour(bus.Config{Cipher: added}); stats.Handled != 3 {
				t.Errorf("with the key: %+v", stats)
			}
		})
	}
}

// Whoever can derive a handler's IDs can test a guess at what it sent.
func TestDerivedIDsNeedTheKeysAndOutlastARotation(t *testing.T) {
	image := noise(9000)
	derive := func(config bus.Config) (id string) {
		config.MaxMessageSize = 4096
		bustest.RunWith(t, config, func(_ *testing.T, h *bustest.Harness) {
			bus.Handle(h.Endpoint("in", bus.EndpointConfig{}), func(ctx context.Context, _ *bus.Message[Scan]) (err error) {
				id, err = h.Bus.Send(ctx, "out", Scan{Notes: "approved", Image: databus.FromBytes(image)})
				return err
			})
			h.Send("in", Scan{}, bus.WithID("cause"))
		})
		return id
	}
	keys := encrypt.Generate()
	added, newKey := keys.Add()
	rotated, err := added.Promote(newKey)
	must(t, err)
	id := derive(bus.Config{Cipher: keys})
	if again := derive(bus.Config{Cipher: rotated}); again != id {
		t.Errorf("%s became %s", id, again)
	}
	ofValues, ofStreams, _ := strings.Cut(id, "~")
	for _, outsider := range []bus.Config{{}, {Cipher: encrypt.Generate()}} {
		if guess := derive(outsider); strings.Contains(guess, ofValues) || strings.Contains(guess, ofStreams) {
			t.Errorf("%s gives away %s", id, guess)
		}
	}
}
