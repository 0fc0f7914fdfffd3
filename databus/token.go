package databus

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/layout"
)

// A token comes back from a user, so nothing in it is believed. It only leads to
// a receipt in the store, whose key holds a hash of the token's secret. The receipt
// is among its message's blobs, and so expires and is erased with them.

const (
	secretLength   = 16
	longestToken   = 512
	longestReceipt = 64 << 10
	receiptVersion = 1
)

var tokenEncoding = base64.RawURLEncoding.Strict()

type token struct {
	secret  [secretLength]byte
	message uuid.UUID
	folder  Folder
}

func (t token) String() string {
	return tokenEncoding.EncodeToString(slices.Concat(t.secret[:], t.message[:], []byte(t.folder.String())))
}

func parseToken(text string) (t token, ok bool) {
	const fixed = secretLength + len(uuid.UUID{})
	if len(text) > longestToken {
		return t, false
	}
	raw, err := tokenEncoding.DecodeString(text)
	if err != nil || len(raw) < fixed {
		return t, false
	}
	copy(t.secret[:], raw)
	copy(t.message[:], raw[secretLength:])
	t.folder, ok = layout.ParseFolder(string(raw[fixed:]))
	return t, ok
}

func (t token) receiptKey() string {
	hash := sha256.Sum256(t.secret[:])
	return layout.ReceiptKey(t.folder, t.message, hex.EncodeToString(hash[:layout.DigestLength/2]))
}

type receipt struct {
	Version int    `json:"version"`
	ID      []byte `json:"id"`
	ExactID bool   `json:"exactId,omitzero"`
	Claim   Claim  `json:"claim"`
}

// receiptLayers keeps a sealed receipt apart from a sealed body.
var receiptLayers = []string{"upload"}

// putReceipt records an upload, and returns its token.
func (s *slot) putReceipt(ctx context.Context, c Claim) (string, error) {
	t := token{message: MessageUUID(s.id), folder: s.folder}
	rand.Read(t.secret[:])
	config, key := &s.bus.config, t.receiptKey()
	record, err := json.Marshal(receipt{Version: receiptVersion, ID: []byte(s.id), ExactID: s.exactID, Claim: c})
	if err == nil && config.Cipher != nil {
		record, err = seal(config.Cipher, &Envelope{ID: key}, record, receiptLayers)
	}
	if err != nil {
		return "", err
	}
	return t.String(), config.Store.PutBytes(ctx, key, record)
}

// ResumeUpload returns the upload that has a token, which may come from a user.
// For any other text, and once the upload has expired, the error matches [ErrNoUpload].
func (d *DataBus) ResumeUpload(ctx context.Context, text string) (Upload, error) {
	t, ok := parseToken(strings.TrimSpace(text))
	if !ok {
		return Upload{}, fmt.Errorf("%w: the token is malformed", ErrNoUpload)
	}
	if err := checkDeadline(t.folder); err != nil {
		return Upload{}, err
	}
	r, err := d.readReceipt(ctx, t.receiptKey())
	if errors.Is(err, blobstore.ErrNotFound) {
		return Upload{}, fmt.Errorf("%w: the token is unknown to this store, or its upload was erased", ErrNoUpload)
	} else if err != nil {
		return Upload{}, fmt.Errorf("reading an upload's receipt: %w", err)
	}
	s := &slot{bus: d, folder: t.folder, id: string(r.ID), exactID: r.ExactID}
	return s.upload(r.Claim, t.String()), nil
}

func (d *DataBus) readReceipt(ctx context.Context, key string) (r receipt, err error) {
	stored, err := d.config.Store.Get(ctx, key)
	if err != nil {
		return r, err
	}
	defer stored.Close()
	record, err := io.ReadAll(io.LimitReader(stored, longestReceipt))
	if err == nil && d.config.Cipher != nil {
		record, err = unseal(d.config.Cipher, &Envelope{ID: key}, record, receiptLayers)
	}
	if err != nil {
		return r, err
	}
	err = json.Unmarshal(record, &r)
	switch {
	case r.Version > receiptVersion:
		return r, ErrNewerFormat
	case err != nil || !r.Claim.stored():
		return r, corrupt("it is damaged, or it is encrypted and no Cipher is set")
	}
	return r, r.Claim.check()
}
