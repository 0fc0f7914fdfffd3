package databus

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus/internal/jsondoc"
	"github.com/claimbus/claimbus/internal/layout"
)

// piece is a value that is left out of the JSON of a message being sent.
type piece struct {
	*value
	claim Claim
	head  *head // set for a stream that has been opened to look at its start

	staysStored bool // however small it is
	inPlace     bool // it is an upload that the message claims where it is
}

var errTooManyBlobs = fmt.Errorf("%w: a message can have %d Blobs at most", ErrTooLarge, MaxClaims)

// serialize encodes v, with Blobs of up to inline bytes in all read into
// memory, and names the message.
func (f *fitter) serialize(ctx context.Context, v any, inline int64) (doc document, err error) {
	f.envelope.ContentType = f.target.Serializer.ContentType()
	f.borrowed = f.target.Serializer != codec.JSON
	doc, err = f.encode(ctx, v)
	switch {
	case errors.Is(err, jsondoc.ErrTooLarge):
		return doc, f.bus.tooLarge("too much")
	case errors.Is(err, jsondoc.ErrTooManyBlobs):
		return doc, errTooManyBlobs
	case err != nil:
		return doc, fmt.Errorf("encoding the message: %w", err)
	}
	for _, v := range doc.Values {
		claim := Claim{Path: v.Path, Kind: Kind(v.Kind)}
		f.pieces = append(f.pieces, &piece{value: v, claim: claim, staysStored: !f.plain && v.Blob.staysStored()})
	}
	if err := f.loadSmallBlobs(ctx, min(inline, f.bus.config.MaxMemory-doc.Size())); err != nil {
		return doc, err
	}
	f.format.size = doc.Size()
	if err := f.bus.checkMemory(f.format.size); err != nil {
		return doc, err
	}
	return doc, f.name(doc)
}

func (f *fitter) encode(ctx context.Context, v any) (doc document, err error) {
	defer catchPanic("a marshaler", &err)
	if f.target.Serializer == codec.JSON {
		return documents.Encode(ctx, &f.memory, v, f.bus.config.MaxMemory)
	}
	sizer, knowsSize := f.target.Serializer.(codec.Sizer)
	if knowsSize {
		size := int64(sizer.MarshalSize(v))
		if size > f.bus.config.MaxMemory {
			return doc, jsondoc.ErrTooLarge
		}
		if err := f.memory.Take(ctx, size); err != nil {
			return doc, err
		}
	}
	doc.Body, err = f.target.Serializer.Marshal(v)
	if err != nil || knowsSize {
		return doc, err
	}
	return doc, f.memory.Take(ctx, int64(len(doc.Body)))
}

// name gives the message an ID if it has none.
func (f *fitter) name(doc document) error {
	if f.envelope.ID != "" {
		return nil
	}
	if f.target.DeriveID == nil {
		f.envelope.ID = NewID()
		return nil
	}
	digest, err := f.bus.blind(digestOf(doc))
	if err != nil {
		return err
	}
	f.envelope.ID = f.target.DeriveID(digest).String()
	f.derived = true
	return nil
}

// addStreamsToID completes a derived ID, once the streams have been read.
func (f *fitter) addStreamsToID(streams []*piece) error {
	if !f.derived || len(streams) == 0 {
		return nil
	}
	digests := []byte(f.replacedID)
	for _, p := range streams {
		digests = append(digests, p.claim.Digest...)
	}
	blinded, err := f.bus.blind(string(digests))
	if err != nil {
		return err
	}
	f.envelope.ID += "~" + Digest([]byte(blinded))
	return nil
}

// NewID returns a version 7 UUID.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// digestOf covers all of a document that is in memory.
func digestOf(doc document) string {
	hash := xxh3.New()
	_, _ = hash.Write(doc.Body)
	for _, v := range doc.Values {
		_, _ = fmt.Fprintf(hash, "\x00%d %d\x00", v.Offset(), len(v.Data))
		_, _ = hash.Write(v.Data)
	}
	return layout.HexDigest(hash.Sum128())
}
