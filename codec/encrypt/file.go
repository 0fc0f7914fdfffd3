package encrypt

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/claimbus/claimbus/internal/atomicfile"
	"github.com/claimbus/claimbus/internal/fault"
)

// A keyset's text is this prefix and its version, then "role ID secret" for each key.
const (
	filePrefix  = "claimbus-keyset/"
	fileVersion = 1
	maxFileSize = 1 << 20

	rolePrimary  = "primary"
	roleDecrypt  = "decrypt"
	roleBlinding = "blinding"
)

// Load reads a keyset from a file that [Keyset.Save] wrote.
func Load(path string) (*Keyset, error) {
	if strings.Contains(path, filePrefix) && strings.Contains(path, roleBlinding) {
		return nil, errors.New("a keyset's text was given in place of its file's path")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the keyset: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, fmt.Errorf("reading the keyset: %w", err)
	}
	k, err := Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	return k, nil
}

// Parse reads the text that [Keyset.Export] returned. It allows a byte order
// mark, UTF-16, comments from "#" to the line's end, and any white space in
// place of another. Its errors never quote the text.
func Parse(text []byte) (*Keyset, error) {
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("not a keyset: it has over %d bytes", maxFileSize)
	}
	words, err := wordsOf(text)
	if err != nil || len(words) == 0 || !strings.HasPrefix(words[0], filePrefix) {
		return nil, fmt.Errorf("not a keyset: it does not start with %s%d", filePrefix, fileVersion)
	}
	switch version, _ := strconv.ParseUint(strings.TrimPrefix(words[0], filePrefix), 10, 16); {
	case version > fileVersion:
		return nil, fmt.Errorf("keyset format %d: %w", version, fault.ErrNewerFormat)
	case version < fileVersion:
		return nil, errors.New("not a keyset: it has no version")
	}
	k, n := new(Keyset), 0
	for entry := range slices.Chunk(words[1:], 3) {
		n++
		if err := k.parseEntry(entry); err != nil {
			return nil, fmt.Errorf("entry %d of the keyset: %w", n, err)
		}
	}
	if k.empty() || k.blinding.secret == nil {
		return nil, fmt.Errorf("the keyset needs a %q and a %q entry", rolePrimary, roleBlinding)
	}
	return k, nil
}

func wordsOf(text []byte) (words []string, err error) {
	text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	for line := range strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		line, _, _ = strings.Cut(line, "#")
		words = append(words, strings.Fields(line)...)
	}
	return words, err
}

func (k *Keyset) parseEntry(entry []string) error {
	if len(entry) < 3 {
		return errors.New("it needs a role, an ID and a secret")
	}
	secret, err := base64.StdEncoding.DecodeString(entry[2])
	if err != nil || len(secret) != secretSize {
		return fmt.Errorf("its secret is not %d bytes in base64", secretSize)
	}
	parsed := newKey(secret)
	switch role := entry[0]; {
	case parsed.name() != entry[1]:
		return errors.New("its secret does not match its ID, so one of them is damaged")
	case parsed.id == k.blinding.id || slices.ContainsFunc(k.keys, func(other key) bool { return other.id == parsed.id }):
		return fmt.Errorf("key %s is there twice", parsed.name())
	case role == roleDecrypt:
		k.keys = append(k.keys, parsed)
	case role == rolePrimary && k.empty():
		k.keys = append(k.keys, parsed)
		k.primary = parsed
	case role == roleBlinding && k.blinding.secret == nil:
		k.blinding = parsed
	default:
		return fmt.Errorf("a keyset has one %q entry, one %q entry, and otherwise %q entries", rolePrimary, roleBlinding, roleDecrypt)
	}
	return nil
}

// Export returns the keyset as text, with its secrets, such as for a secret manager.
func (k *Keyset) Export() []byte {
	text := fmt.Appendf(nil, "%s%d\n", filePrefix, fileVersion)
	if k.empty() {
		return text
	}
	add := func(role string, each key) {
		text = fmt.Appendf(text, "%s %s %s\n", role, each.name(), base64.StdEncoding.EncodeToString(each.secret()))
	}
	add(roleBlinding, k.blinding)
	for _, each := range k.keys {
		if each.id == k.primary.id {
			add(rolePrimary, each)
		} else {
			add(roleDecrypt, each)
		}
	}
	return text
}

// Save writes the keyset to a file, durably and whole. A new file is for its
// owner alone. An existing file keeps its mode, and is replaced only if it is a
// keyset that loses no key but those given to [Keyset.Remove]; otherwise the
// error matches fs.ErrExist.
func (k *Keyset) Save(path string) error {
	if k.empty() {
		return errNoKeys
	}
	mode := fs.FileMode(0o600)
	if info, err := os.Stat(path); err == nil {
		if err := k.supersedes(path); err != nil {
			return fmt.Errorf("not replacing the file: %w: %w", fs.ErrExist, err)
		}
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return err
		}
		mode = info.Mode().Perm()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return atomicfile.Write(path, 0o600, func(f *os.File) error {
		_, err := f.Write(k.Export())
		return errors.Join(err, f.Chmod(mode))
	})
}

func (k *Keyset) supersedes(path string) error {
	old, err := Load(path)
	if err != nil {
		return err
	}
	known := append(k.IDs(), k.removed...)
	for _, id := range old.IDs() {
		if !slices.Contains(known, id) {
			return fmt.Errorf("%q has the key %s, which would be lost", path, id)
		}
	}
	return nil
}
