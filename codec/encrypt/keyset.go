// Package encrypt is a [codec.Cipher] with keys that can be rotated. It uses
// Tink's streaming AEAD, AES-256-GCM with HKDF-SHA256.
//
//	keys, err := encrypt.Load("/run/secrets/claimbus.keys")
//	b, err := bus.Open(ctx, bus.Config{Cipher: keys, ...})
//
// Rotate in two deployments, so that nothing is encrypted with a key before
// every reader has it: first [Keyset.Add], then [Keyset.Promote].
package encrypt

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/claimbus/claimbus/codec"
)

const (
	secretSize = 32
	idSize     = 8
)

// key is a secret and its public name, which is derived from it.
type key struct {
	id [idSize]byte
	// A function, so that no printing or reflection reaches the bytes.
	secret func() []byte
}

func newKey(secret []byte) key {
	k := key{secret: func() []byte { return secret }}
	copy(k.id[:], k.mac("claimbus key id"))
	return k
}

func randomKey() key {
	secret := make([]byte, secretSize)
	rand.Read(secret)
	return newKey(secret)
}

func (k key) name() string { return hex.EncodeToString(k.id[:]) }

func (k key) mac(text string) []byte {
	mac := hmac.New(sha256.New, k.secret())
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

// Keyset encrypts with its primary key, and decrypts with any of its keys. It
// never changes, so it is safe for concurrent use. Printing it shows no secret.
// Get one from [Generate], [Load] or [Parse].
type Keyset struct {
	keys     []key // oldest first
	primary  key
	blinding key      // outlasts rotations, so that derived IDs do
	removed  []string // on purpose, so Save may drop them
}

var (
	_ codec.Cipher  = (*Keyset)(nil)
	_ codec.Blinder = (*Keyset)(nil)

	errNoKeys = errors.New("the keyset is empty; get one from encrypt.Generate, Load or Parse")
)

// Generate returns a keyset with one new key.
func Generate() *Keyset {
	first := randomKey()
	return &Keyset{keys: []key{first}, primary: first, blinding: randomKey()}
}

// Primary returns the ID of the key that encrypts.
func (k *Keyset) Primary() string { return k.primary.name() }

// IDs returns the IDs of all keys, oldest first. An ID is not secret.
func (k *Keyset) IDs() []string {
	ids := make([]string, len(k.keys))
	for i, each := range k.keys {
		ids[i] = each.name()
	}
	return ids
}

// Add is the first stage of a rotation. It returns a keyset with one more key,
// which only decrypts, and that key's ID.
func (k *Keyset) Add() (next *Keyset, id string) {
	added, grown := randomKey(), *k
	grown.keys = append(slices.Clip(k.keys), added)
	return &grown, added.name()
}

// Promote is the second stage, for when every reader has the key. It returns a
// keyset that encrypts with it.
func (k *Keyset) Promote(id string) (*Keyset, error) {
	i, err := k.index(id)
	if err != nil {
		return nil, err
	}
	next := *k
	next.primary = k.keys[i]
	return &next, nil
}

// Remove returns a keyset without a key. Any message, blob or dead letter that
// the key encrypted cannot be read with it.
func (k *Keyset) Remove(id string) (*Keyset, error) {
	i, err := k.index(id)
	if err != nil {
		return nil, err
	}
	if id == k.Primary() {
		return nil, fmt.Errorf("key %s is the primary; promote another first", id)
	}
	next := *k
	next.keys = slices.Concat(k.keys[:i], k.keys[i+1:])
	next.removed = append(slices.Clip(k.removed), id)
	return &next, nil
}

func (k *Keyset) index(id string) (int, error) {
	i := slices.Index(k.IDs(), id)
	if i < 0 { // id is not quoted, as it may be a secret given by mistake
		return 0, fmt.Errorf("no key has that ID; the keyset has %v", k.IDs())
	}
	return i, nil
}

func (k *Keyset) empty() bool { return k == nil || k.primary.secret == nil }

// Blind implements [codec.Blinder].
func (k *Keyset) Blind(digest string) (string, error) {
	if k.empty() {
		return "", errNoKeys
	}
	return hex.EncodeToString(k.blinding.mac("digest " + digest)), nil
}

// String names the keys.
func (k *Keyset) String() string {
	if k.empty() {
		return "empty keyset"
	}
	return fmt.Sprintf("keyset %v with the primary %s", k.IDs(), k.Primary())
}
