package pack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// orders are the members of the fixtures.
func orders(count int) (members []*transport.Envelope) {
	for n := range count {
		members = append(members, &transport.Envelope{
			ID: fmt.Sprint("order-", n), Type: "Order", ContentType: "application/json",
			Headers: map[string]string{"claimbus-time": "1798761600000", "claimbus-group": "north", "tenant": "é"},
			Body:    fmt.Appendf(nil, `{"Number":%d}`, n),
		})
	}
	return members
}

func same(a transport.Envelope, b *transport.Envelope) bool {
	return a.ID == b.ID && a.Type == b.Type && a.ContentType == b.ContentType && maps.Equal(a.Headers, b.Headers) && bytes.Equal(a.Body, b.Body)
}

func wantMembers(t *testing.T, e *transport.Envelope, want []*transport.Envelope) {
	t.Helper()
	got, err := Open(e)
	if err != nil || !slices.EqualFunc(got, want, same) || Count(e) != len(want) || !Is(e) {
		t.Fatalf("got %d of %d members, or other ones: %v", len(got), len(want), err)
	}
}

// Each fixture is a whole pack as a frame. They are never rewritten.
func TestVersion1Opens(t *testing.T) {
	for name, count := range map[string]int{"plain": 2, "snappy": 40, "zstd": 40} {
		data, err := os.ReadFile("testdata/v1/" + name + ".frame")
		if err != nil {
			t.Fatal(err)
		}
		e, _, err := transport.Unframe(data)
		if err != nil {
			t.Fatal(err)
		}
		wantMembers(t, &e, orders(count))
	}
}

func TestRandomMembersComeBackUnchanged(t *testing.T) {
	for seed := range byte(100) {
		noise := rand.NewChaCha8([32]byte{seed})
		random, compresses := rand.New(noise), seed%2 == 0
		field := func(most int) []byte {
			data := make([]byte, random.IntN(most))
			if !compresses {
				_, _ = noise.Read(data)
			}
			return data
		}
		var members []*transport.Envelope
		size := 0
		for range 1 + random.IntN(MaxMembers) {
			m := &transport.Envelope{ID: string(field(40)), Type: string(field(20)), Headers: map[string]string{string(field(9)): string(field(50))}, Body: field(3000)}
			if size+Size(m) <= MaxBytes {
				members = append(members, m)
				size += Size(m)
			}
		}
		e := Make(members, []*codec.Compressor{codec.Snappy, codec.Zstd, codec.S2, codec.Gzip}[random.IntN(4)])
		wantMembers(t, &e, members)
		if want := compresses && size >= compressFrom; (len(e.Body) < size) != want || len(e.Body) > size+Overhead {
			t.Errorf("seed %d: %d bytes of members make %d", seed, size, len(e.Body))
		}
	}
}

// signed makes a pack of any bytes, with a digest that is right.
func signed(body []byte) *transport.Envelope {
	digest := xxh3.Hash128(body).Bytes()
	return &transport.Envelope{Body: slices.Concat(body, digest[:])}
}

func forged(version byte, count, size int, compressor string, payload []byte) *transport.Envelope {
	body := binary.BigEndian.AppendUint16([]byte{version}, uint16(count))
	body = append(binary.BigEndian.AppendUint32(body, uint32(size)), byte(len(compressor)))
	return signed(slices.Concat(body, []byte(compressor), payload))
}

func TestBadPacksAreRefusedInLittleMemory(t *testing.T) {
	whole := Make(orders(2), codec.Snappy)
	frames := whole.Body[nameAt : len(whole.Body)-digestSize]
	nested := Make([]*transport.Envelope{&whole}, codec.Snappy)
	zeros := make([]byte, 32<<20)
	for _, c := range []struct {
		pack *transport.Envelope
		want string
	}{
		{&transport.Envelope{}, "it is cut short"},
		{&transport.Envelope{Body: whole.Body[:50]}, "its digest"},
		{&transport.Envelope{Body: append([]byte{9}, whole.Body[1:]...)}, "its digest"},
		{&nested, "message 1 of 1 is itself a pack"},
		{forged(0, 2, len(frames), "", frames), "no pack version 0"},
		{forged(1, 0, 0, "", nil), "claims 0 messages"},
		{forged(1, 60_000, len(frames), "", frames), "claims 60000 messages"},
		{forged(1, 3, len(frames), "", frames), "message 3 of 3 is cut short"},
		{forged(1, 1, len(frames), "", frames), "bytes follow its last message"},
		{forged(1, 2, 10, "", frames), "claims 10 bytes"},
		{forged(1, 1, 5, "", []byte("\x00\x00\x00\x01x")), "is not a frame"},
		{forged(1, 2, len(frames), "rar", frames), `compression "rar" is unknown`},
		{forged(1, 1, len(zeros), "zst", codec.Zstd.Compress(nil, zeros)), "a pack has at most"},
		{forged(1, 1, MaxBytes, "zst", codec.Zstd.Compress(nil, zeros)), "size"},
		{forged(1, 1, MaxBytes, "gz", codec.Gzip.Compress(nil, zeros)), "size"},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Open(c.pack)
		runtime.ReadMemStats(&after)
		if !errors.Is(err, databus.ErrCorrupt) || errors.Is(err, databus.ErrNewerFormat) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 16*MaxBytes {
			t.Errorf("%q took %d bytes", c.want, used)
		}
	}
}

func TestALaterVersionIsNotCorrupt(t *testing.T) {
	if _, err := Open(forged(2, 0, 0, "", nil)); !errors.Is(err, databus.ErrNewerFormat) || errors.Is(err, databus.ErrCorrupt) {
		t.Errorf("got %v", err)
	}
}

// FuzzOpen signs its input, or the digest would turn nearly all of it away.
func FuzzOpen(f *testing.F) {
	for _, e := range []transport.Envelope{Make(orders(2), codec.Snappy), Make(orders(12), codec.Snappy), Make(orders(12), codec.Zstd)} {
		f.Add(e.Body[:len(e.Body)-digestSize])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		members, err := Open(signed(body))
		if err != nil {
			if !errors.Is(err, databus.ErrCorrupt) && !errors.Is(err, databus.ErrNewerFormat) {
				t.Fatalf("an error of no kind: %v", err)
			}
			return
		}
		var again []*transport.Envelope
		for i := range members {
			again = append(again, &members[i])
		}
		e := Make(again, codec.Snappy)
		wantMembers(t, &e, again)
	})
}
