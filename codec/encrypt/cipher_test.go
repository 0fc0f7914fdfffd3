package encrypt_test

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
)

const (
	segment    = 256 << 10
	headerSize = 16
	overhead   = headerSize + 40 + 16
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func noise(n int) []byte {
	data := make([]byte, n)
	rand.Read(data)
	return data
}

func seal(t testing.TB, keys *encrypt.Keyset, plaintext []byte, chunk int) []byte {
	var out bytes.Buffer
	w, err := keys.Encrypt(&out, []byte("here"))
	must(t, err)
	for part := range slices.Chunk(plaintext, chunk) {
		_, err := w.Write(part)
		must(t, err)
	}
	must(t, w.Close())
	return out.Bytes()
}

func open(keys *encrypt.Keyset, ciphertext []byte) ([]byte, error) {
	r, err := keys.Decrypt(bytes.NewReader(ciphertext), []byte("here"))
	if err != nil {
		return nil, err
	}
	plaintext, err := io.ReadAll(r)
	if _, again := r.Read(make([]byte, 1)); err != nil && !errors.Is(again, err) {
		return nil, nil // a second Read hid the failure
	}
	return plaintext, err
}

func TestEverySizeNearASegmentBoundary(t *testing.T) {
	keys, data := encrypt.Generate(), noise(2*segment)
	sizes := []int{0, 1}
	for boundary := 128; boundary <= len(data); boundary *= 2 {
		for _, below := range []int{73, 72, 71, 57, 56, 55, 0} {
			sizes = append(sizes, boundary-below)
		}
	}
	for _, size := range sizes {
		for _, chunk := range []int{1000, len(data)} {
			ciphertext := seal(t, keys, data[:size], chunk)
			if got, err := open(keys, ciphertext); err != nil || !bytes.Equal(got, data[:size]) {
				t.Fatalf("%d bytes came back as %d: %v", size, len(got), err)
			}
			if size <= segment-56 && len(ciphertext) != size+overhead {
				t.Errorf("%d bytes took %d", size, len(ciphertext))
			}
		}
	}
}

func TestDamageIsNeverAnEndAKeyOrAVersion(t *testing.T) {
	keys := encrypt.Generate()
	check := func(what string, ciphertext []byte) {
		_, err := open(keys, ciphertext)
		if err == nil || errors.Is(err, io.EOF) || errors.Is(err, codec.ErrUnknownKey) || errors.Is(err, databus.ErrNewerFormat) {
			t.Errorf("%s: got %v", what, err)
		}
	}
	short := seal(t, keys, noise(40), 40)
	for i := range short {
		check(fmt.Sprint("cut at ", i), short[:i])
		for bit := range 8 {
			altered := bytes.Clone(short)
			altered[i] ^= 1 << bit
			check(fmt.Sprint("altered at ", i), altered)
		}
	}
	long := seal(t, keys, noise(3*segment+100), segment)
	at := func(n int) int { return headerSize + n*segment }
	check("extended", append(bytes.Clone(long), 0))
	check("cut between segments", long[:at(2)])
	check("reordered", slices.Concat(long[:at(1)], long[at(2):at(3)], long[at(1):at(2)], long[at(3):]))
	check("with another segment size", withHeaderByte(short, 3, 12))
	check("with a huge segment size", withHeaderByte(short, 3, 40))

	r, err := keys.Decrypt(bytes.NewReader(short), []byte("elsewhere"))
	must(t, err)
	if got, err := io.ReadAll(r); err == nil || len(got) > 0 {
		t.Error("it opened with other associated data")
	}
}

func withHeaderByte(ciphertext []byte, at int, value byte) []byte {
	changed := bytes.Clone(ciphertext)
	changed[at] = value
	binary.BigEndian.PutUint32(changed[12:], crc32.ChecksumIEEE(changed[:12]))
	return changed
}

func TestWhatALaterDeploymentMayReadIsNotDamage(t *testing.T) {
	keys := encrypt.Generate()
	ciphertext := seal(t, keys, []byte("x"), 1)
	if _, err := open(encrypt.Generate(), ciphertext); !errors.Is(err, codec.ErrUnknownKey) || !strings.Contains(err.Error(), keys.Primary()) {
		t.Errorf("with another key: %v", err)
	}
	if _, err := open(keys, withHeaderByte(ciphertext, 2, 2)); !errors.Is(err, databus.ErrNewerFormat) {
		t.Errorf("with version 2: %v", err)
	}
}

func TestFailuresOfTheStreamKeepTheirKind(t *testing.T) {
	keys, down := encrypt.Generate(), errors.New("down")
	ciphertext := seal(t, keys, noise(100), 100)
	for i := range ciphertext {
		r, err := keys.Decrypt(io.MultiReader(bytes.NewReader(ciphertext[:i]), iotest.ErrReader(down)), []byte("here"))
		if err == nil {
			_, err = io.ReadAll(r)
		}
		if !errors.Is(err, down) {
			t.Fatalf("after %d bytes: %v", i, err)
		}
	}
	pr, pw := io.Pipe()
	pr.CloseWithError(down)
	for _, size := range []int{1, 2 * segment} {
		w, err := keys.Encrypt(pw, nil)
		must(t, err)
		_, _ = w.Write(make([]byte, size))
		if err := w.Close(); !errors.Is(err, down) {
			t.Errorf("closing after %d bytes: %v", size, err)
		}
	}
}

// The files were written by format 1, and must stay readable.
func TestFixture(t *testing.T) {
	keys, err := encrypt.Load("testdata/test-only-v1.keyset")
	must(t, err)
	for name, repeats := range map[string]int{"short-v1.bin": 1, "two-segments-v1.bin": 30_000} {
		ciphertext, err := os.ReadFile("testdata/" + name)
		must(t, err)
		if got, err := open(keys, ciphertext); err != nil || string(got) != strings.Repeat("claimbus\n", repeats) {
			t.Errorf("%s: %d bytes, %v", name, len(got), err)
		}
	}
	if got, err := keys.Blind("digest"); err != nil || got != "0b065a6d11a99825d71a9f78de752b5b7acb4d66aa95c7a23839561a075ab892" {
		t.Errorf("blinded to %s, %v", got, err)
	}
}

func TestASmallBodyAllocatesNoLargeSegment(t *testing.T) {
	keys, body := encrypt.Generate(), noise(1024)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 100 {
		_, err := open(keys, seal(t, keys, body, len(body)))
		must(t, err)
	}
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / 100; each > 40<<10 {
		t.Errorf("a round trip allocates %d bytes", each)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, size := range []int{1 << 10, 64 << 10, 16 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			keys, data := encrypt.Generate(), noise(size)
			var sealed bytes.Buffer
			b.SetBytes(int64(size))
			b.ReportAllocs()
			for b.Loop() {
				sealed.Reset()
				w, err := keys.Encrypt(&sealed, nil)
				must(b, err)
				_, err = w.Write(data)
				must(b, errors.Join(err, w.Close()))
				r, err := keys.Decrypt(&sealed, nil)
				must(b, err)
				_, err = io.ReadFull(r, data)
				must(b, err)
			}
		})
	}
}
