package encrypt_test

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
)

func TestRotationNeverLocksOutTheStageBefore(t *testing.T) {
	first := encrypt.Generate()
	added, id := first.Add()
	promoted, err := added.Promote(id)
	must(t, err)
	retired, err := promoted.Remove(first.Primary())
	must(t, err)

	stages := []*encrypt.Keyset{first, added, promoted, retired}
	want, _ := first.Blind("digest")
	for w, writer := range stages {
		for r, reader := range stages {
			_, err := open(reader, seal(t, writer, []byte("x"), 1))
			if lacksKey := w >= 2 && r == 0 || w < 2 && r == 3; lacksKey && !errors.Is(err, codec.ErrUnknownKey) || !lacksKey && err != nil {
				t.Errorf("stage %d read by stage %d: %v", w, r, err)
			}
		}
		if got, _ := writer.Blind("digest"); got != want {
			t.Errorf("stage %d derives other IDs", w)
		}
	}
	if _, err := promoted.Remove(id); err == nil {
		t.Error("the primary was removed")
	}
	if _, err := first.Promote(id); err == nil {
		t.Error("a key was promoted before it was added")
	}
}

func TestLoadTakesAFileAsUsersSaveIt(t *testing.T) {
	keys, _ := encrypt.Generate().Add()
	text := string(keys.Export())
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	must(t, err)
	for name, saved := range map[string]string{
		"as is": text, "BOM and CRLF": "\ufeff" + crlf, "UTF-16": utf16, "one line": strings.Join(strings.Fields(text), " "),
		"comments": "# production\n\n" + strings.ReplaceAll(text, "\n", " # note\n\t"),
	} {
		path := filepath.Join(t.TempDir(), "keys")
		must(t, os.WriteFile(path, []byte(saved), 0o600))
		if loaded, err := encrypt.Load(path); err != nil || string(loaded.Export()) != text {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func assertNoSecret(t *testing.T, keys *encrypt.Keyset, shown string) {
	t.Helper()
	for _, word := range strings.Fields(string(keys.Export())) {
		if secret, _ := base64.StdEncoding.DecodeString(word); len(secret) == 32 {
			for _, form := range []string{word[8:24], string(secret[:12]), hex.EncodeToString(secret[:12]), strings.Trim(fmt.Sprintf("%d", secret[:12]), "[]")} {
				if strings.Contains(shown, form) {
					t.Errorf("a secret shows in %q", shown)
				}
			}
		}
	}
}

func TestBadKeysetsAreRefusedWithoutQuotingThem(t *testing.T) {
	keys, _ := encrypt.Generate().Add()
	text := string(keys.Export())
	words, lines := strings.Fields(text), strings.SplitAfter(text, "\n")
	for bad, want := range map[string]string{
		"":                            "not a keyset",
		words[3]:                      "not a keyset",
		"claimbus-keyset/" + words[3]: "no version",
		strings.Repeat(text, 10_000):  "it has over",
		lines[0] + lines[1]:           `needs a "primary"`,
		lines[0] + lines[2]:           `needs a "primary" and a "blinding"`,
		text + lines[3]:               "twice",
		text + words[3]:               "entry 4",
		text[:len(text)-5]:            "not 32 bytes",
		strings.Replace(text, words[6], words[9], 1):   "does not match its ID",
		strings.Replace(text, words[5], words[6], 1):   "does not match its ID",
		strings.Replace(text, "decrypt", "primary", 1): `one "primary"`,
		strings.Replace(text, "decrypt", words[9], 1):  `one "primary"`,
	} {
		_, err := encrypt.Parse([]byte(bad))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("want %q, got %v", want, err)
		}
		assertNoSecret(t, keys, err.Error())
	}
	if _, err := encrypt.Parse([]byte("claimbus-keyset/2\nanything")); !errors.Is(err, databus.ErrNewerFormat) {
		t.Errorf("version 2: %v", err)
	}
	_, asPath := encrypt.Load(text)
	_, asID := keys.Promote(words[9])
	assertNoSecret(t, keys, asPath.Error()+asID.Error())
}

func TestPrintingShowsNoSecret(t *testing.T) {
	keys := encrypt.Generate()
	w, err := keys.Encrypt(io.Discard, nil)
	must(t, err)
	for _, v := range []any{keys, *keys, struct{ hidden *encrypt.Keyset }{keys}, w} {
		encoded, _ := json.Marshal(v)
		assertNoSecret(t, keys, fmt.Sprintf("%v %+[1]v %#[1]v %[1]s %[1]x %[1]d %s", v, encoded))
	}
	if !strings.Contains(fmt.Sprint(keys), keys.Primary()) {
		t.Errorf("%v does not name its key", keys)
	}
}

func TestSaveLosesNoKey(t *testing.T) {
	path, first := filepath.Join(t.TempDir(), "keys"), encrypt.Generate()
	wantMode := func(want fs.FileMode) {
		if info, err := os.Stat(path); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != want {
			t.Errorf("the file is %v, %v", info, err)
		}
	}
	must(t, first.Save(path))
	wantMode(0o600)
	must(t, os.Chmod(path, 0o640))
	added, id := first.Add()
	must(t, added.Save(path))
	wantMode(0o640)

	for name, other := range map[string]*encrypt.Keyset{"new": encrypt.Generate(), "stale": first} {
		err := other.Save(path)
		if saved, _ := os.ReadFile(path); !errors.Is(err, fs.ErrExist) || !bytes.Equal(saved, added.Export()) {
			t.Errorf("saving a %s keyset over it: %v", name, err)
		}
	}
	removed, err := added.Remove(id)
	must(t, err)
	must(t, removed.Save(path))
	must(t, os.WriteFile(path, []byte("claimbus-keyset/2"), 0o600))
	if err := first.Save(path); !errors.Is(err, databus.ErrNewerFormat) {
		t.Errorf("saving over a newer format: %v", err)
	}
}

func TestAnEmptyKeysetFailsClosed(t *testing.T) {
	for _, keys := range []*encrypt.Keyset{nil, {}} {
		_, encryptErr := keys.Encrypt(io.Discard, nil)
		_, decryptErr := keys.Decrypt(strings.NewReader(""), nil)
		_, blindErr := keys.Blind("")
		if encryptErr == nil || !errors.Is(decryptErr, codec.ErrUnknownKey) || blindErr == nil || keys.Save(filepath.Join(t.TempDir(), "keys")) == nil {
			t.Error(encryptErr, decryptErr, blindErr)
		}
	}
}
