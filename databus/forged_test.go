package databus_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

const folder = "queue.scans/2027-01-02-15_336h"

// forge returns an envelope whose digest is right, as anyone can make one.
func forge(fields string, body []byte) *databus.Envelope {
	header := "1;digest=" + databus.Digest(body) + ";" + fields
	return &databus.Envelope{ID: "forged", Body: body, Headers: map[string]string{databus.FormatHeader: header}}
}

func TestForgedEnvelopesAreRefusedCheaply(t *testing.T) {
	hex := strings.Repeat("a", 32)
	claims := func(claim string) []byte { return []byte(`["claimbus/1",[` + claim + `],{"Notes":""}]`) }
	stored := func(part string, size int64) []byte {
		return claims(fmt.Sprintf(`{"path":"/Notes","kind":"text","size":%d,"digest":%q,"part":%q}`, size, hex, part))
	}
	inFolder := "layers=claims;folder=" + folder
	for name, c := range map[string]struct {
		envelope *databus.Envelope
		want     error
	}{
		"part that climbs":     {forge(inFolder, stored("../../marks/x", 1)), databus.ErrCorrupt},
		"folder that climbs":   {forge("layers=claims;folder=../x/2027-01-02-15_1h", stored(hex, 1)), databus.ErrCorrupt},
		"no folder":            {forge("layers=claims", stored(hex, 1)), databus.ErrCorrupt},
		"negative size":        {forge(inFolder, stored(hex, -1)), databus.ErrCorrupt},
		"huge claim":           {forge(inFolder, stored(hex, 1<<62)), databus.ErrTooLarge},
		"huge layer":           {forge("layers=zst:99999999999", nil), databus.ErrTooLarge},
		"bomb":                 {forge("layers=zst:100", codec.Zstd.Compress(nil, make([]byte, 64<<20))), databus.ErrCorrupt},
		"endless layers":       {forge("layers="+strings.Repeat("stored,", 99), nil), databus.ErrCorrupt},
		"claim on nothing":     {forge(inFolder, claims(`{"path":"/Other","kind":"text"}`)), databus.ErrCorrupt},
		"two claims on one":    {forge(inFolder, claims(`{"path":"/Notes","kind":"text"},{"path":"/Notes","kind":"text"}`)), databus.ErrCorrupt},
		"cut attachment":       {forge(inFolder, claims(`{"path":"/Notes","kind":"text","size":9}`)), databus.ErrCorrupt},
		"claims but no header": {&databus.Envelope{Body: stored(hex, 1)}, databus.ErrCorrupt},
		"altered plain body":   {&databus.Envelope{Body: []byte(`{"ID":"8"}`), Headers: forge("", []byte(`{"ID":"7"}`)).Headers}, databus.ErrCorrupt},
		"newer format":         {&databus.Envelope{Headers: map[string]string{databus.FormatHeader: "2;whatever"}}, databus.ErrNewerFormat},
	} {
		f := setup(t, databus.Config{})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := f.Restore(ctx, c.envelope, new(scan))
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, c.want) || allocated > 8<<20 {
			t.Errorf("%s: got %v after allocating %d bytes, want %v", name, err, allocated, c.want)
		}
	}

	deep := []byte(strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001))
	if err := setup(t, databus.Config{}).Restore(ctx, forge("", deep), new(any)); err == nil || !strings.Contains(err.Error(), "depth") {
		t.Errorf("deep nesting: %.200v", err)
	}
}

func TestANewerMessageStillNamesItsFolder(t *testing.T) {
	e := databus.Envelope{Headers: map[string]string{databus.FormatHeader: "2;layers=novel;folder=" + folder}}
	if summary, err := e.Summary(); !errors.Is(err, databus.ErrNewerFormat) || summary.Folder.String() != folder {
		t.Fatalf("%+v, %v", summary, err)
	}
}

// watching reports each key that is read.
type watching struct {
	blobstore.Driver
	read func(key string)
}

func (w watching) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	w.read(key)
	return w.Driver.Get(ctx, key, offset)
}

func FuzzRestore(f *testing.F) {
	store := goldenStore(f)
	for _, g := range readGolden(f) {
		f.Add(g.ID, g.Headers[databus.FormatHeader], g.Body)
	}
	f.Fuzz(func(t *testing.T, id, header string, body []byte) {
		// Mend the digest, or nothing would get past it.
		e := &databus.Envelope{ID: id, Body: body, Headers: map[string]string{databus.FormatHeader: header + ";digest=" + databus.Digest(body)}}
		summary, _ := e.Summary()
		own := summary.Folder.Dir() + "/" + databus.MessageUUID(id).String() + "."
		d := setup(t, databus.Config{MaxMemory: 1 << 20, Store: blobstore.New(watching{store.Driver(), func(key string) {
			if !strings.HasPrefix(key, own) || strings.Contains(key[len(own):], "/") {
				t.Errorf("read %q, outside %q", key, own)
			}
		}})})
		var typed goldenMessage
		if d.Restore(ctx, e, &typed) == nil {
			_, _ = readBlob(typed.File)
		}
		_ = d.Restore(ctx, e, new(any))
		if m, err := d.Fetch(ctx, e); err == nil {
			elements, _ := m.Elements()
			for _, element := range elements {
				_ = element.Decode(ctx, new(any))
			}
		}
	})
}

func FuzzKeys(f *testing.F) {
	f.Add("blobs/" + folder + "/" + databus.MessageUUID("x").String() + "." + databus.Digest(nil) + ".sz")
	f.Add(folder)
	f.Add("CON. ../Größe\\" + strings.Repeat("A", 200))
	f.Fuzz(func(t *testing.T, s string) {
		if folder, id, ok := layout.ParseBlobKey(s); ok && !strings.HasPrefix(s, folder.Dir()+"/"+id.String()+".") {
			t.Errorf("%q parsed as %v %v", s, folder, id)
		}
		if folder, ok := layout.ParseFolder(s); ok && (blobstore.CheckKey(folder.Dir()) != nil || strings.Count(s, "/") != 1) {
			t.Errorf("%q is no safe folder", s)
		}
		queue := databus.Queue(s)
		if _, ok := layout.ParseDestination(string(queue)); s != "" && (!ok || string(queue) != strings.ToLower(string(queue))) {
			t.Errorf("%q is escaped as %q", s, queue)
		}
		if other := strings.ToUpper(s); other != s && databus.Queue(other) == queue || databus.Queue(s+".") == queue {
			t.Errorf("%q shares its destination", s)
		}
	})
}
