package databus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/codec"
)

// Target is where a message is going, and what it must fit.
type Target struct {
	Destination Destination
	// Limit is the largest Size that may be sent.
	Limit int
	// Size counts an envelope's bytes as the broker does, and never fewer than
	// its body has. The default is [Envelope.Len].
	Size func(*Envelope) int
	// Due is when the message is to be delivered; retention counts from then.
	// The default is now.
	Due time.Time
	// Serializer replaces the DataBus's own for this message.
	Serializer codec.Serializer
	// DeriveID, if set, names a message that has no ID after its content's
	// digest. If the message has streams, their digest is added to the name.
	DeriveID func(digest string) uuid.UUID
	// BeforeUpload, if set, runs once, before the message's first blob is put.
	BeforeUpload func(ctx context.Context, folder Folder) error
	// Reserve, if set, is asked before fitting takes memory.
	Reserve Reserve
}

// Report says what fitting did.
type Report struct {
	Size       int64   // of the message before fitting, with its streams
	Compressed bool    // the body was compressed to stay inline
	Moved      []Claim // what went to the store
}

// Fit sets e's body, content type and format header so that e carries v and
// fits the target. It gives e an ID if it has none. It takes the first step
// that fits: the plain body; the body compressed; the largest properties moved
// to the store; the whole body moved. v is only read, and not after Fit returns.
func (d *DataBus) Fit(ctx context.Context, e *Envelope, v any, target Target) (Report, error) {
	f, err := d.newFitter(e, target)
	if err != nil {
		return Report{}, err
	}
	doc, err := f.serialize(ctx, v, int64(target.Limit))
	defer closeHeads(doc.pieces)
	if err != nil {
		return Report{}, err
	}
	if err := target.Reserve.upTo(ctx, f.format.size); err != nil {
		return Report{}, err
	}
	if err := f.fit(ctx, doc); err != nil {
		return Report{}, err
	}
	f.report.Size = f.format.size
	for _, c := range f.report.Moved {
		if c.Kind == KindStream {
			f.report.Size += c.Size
		}
	}
	return f.report, nil
}

// Plain gives e the plain body of v, whatever its size, and no format header.
// It is for readers that know nothing of claimbus.
func (d *DataBus) Plain(ctx context.Context, e *Envelope, v any, target Target) error {
	if d.config.Cipher != nil {
		return errors.New("other software cannot read an encrypted message; use a bus with no Cipher for it")
	}
	f, err := d.newFitter(e, target)
	if err != nil {
		return err
	}
	doc, err := f.serialize(ctx, v, d.config.MaxMemory)
	defer closeHeads(doc.pieces)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(doc.pieces, (*piece).streamed) {
		return d.checkMemory(d.config.MaxMemory + 1)
	}
	doc, err = doc.joined()
	e.Body = bytes.Clone(doc.body)
	return err
}

// Shrink makes a fitted envelope fit a lower limit, or more headers, by moving
// its body to the store as it is. It does nothing to one that fits. An envelope
// that has blobs keeps its folder.
func (d *DataBus) Shrink(ctx context.Context, e *Envelope, target Target) error {
	f, err := d.newFitter(e, target)
	if err != nil || f.fits() {
		return err
	}
	if f.format, err = e.format(); err != nil {
		return err
	}
	if f.format.digest != "" && f.format.digest != Digest(e.Body) {
		return corrupt("the body's digest is not that of what was sent")
	}
	if len(f.format.layers) == maxLayers || slices.Index(f.format.layers, layerStored) >= 0 {
		return f.headersTooLarge()
	}
	f.format.size = max(f.format.size, int64(len(e.Body)))
	return f.storeBody(ctx, e.Body, f.format)
}

// fitter fits one message.
type fitter struct {
	bus      *DataBus
	envelope *Envelope
	target   Target
	format   format
	report   Report
	borrowed bool // the serialized body is the caller's memory
	derived  bool // the ID comes from the content
	prepared bool // BeforeUpload has run
}

func (d *DataBus) newFitter(e *Envelope, target Target) (*fitter, error) {
	if target.Destination == "" || target.Limit <= 0 {
		return nil, errors.New("the Target needs a Destination and a positive Limit")
	}
	if target.Size == nil {
		target.Size = (*Envelope).Len
	}
	if target.Serializer == nil {
		target.Serializer = d.config.Serializer
	}
	return &fitter{bus: d, envelope: e, target: target}, nil
}

func (f *fitter) fits() bool { return f.target.Size(f.envelope) <= f.target.Limit }

// serialize encodes v, with Blobs of up to inline bytes in all read into
// memory, and names the message.
func (f *fitter) serialize(ctx context.Context, v any, inline int64) (doc document, err error) {
	f.envelope.ContentType = f.target.Serializer.ContentType()
	if f.borrowed = f.target.Serializer != codec.JSON; f.borrowed {
		doc.body, err = f.target.Serializer.Marshal(v)
	} else {
		doc, err = lift(v)
	}
	if err != nil {
		return doc, fmt.Errorf("encoding the message: %w", err)
	}
	if err := loadSmallBlobs(ctx, doc.pieces, inline); err != nil {
		return doc, err
	}
	f.format.size = doc.memory()
	if err := f.bus.checkMemory(f.format.size); err != nil {
		return doc, err
	}
	if f.envelope.ID != "" {
		return doc, nil
	}
	if f.derived = f.target.DeriveID != nil; f.derived {
		digest, err := f.bus.blind(doc.digest())
		if err != nil {
			return doc, err
		}
		f.envelope.ID = f.target.DeriveID(digest).String()
	} else {
		f.envelope.ID = NewID()
	}
	return doc, nil
}

// NewID returns a version 7 UUID.
func NewID() string { return uuid.Must(uuid.NewV7()).String() }

// digest covers all of the document that is in memory.
func (d document) digest() string {
	hash := xxh3.New()
	_, _ = hash.Write(d.body)
	for _, p := range d.pieces {
		_, _ = fmt.Fprintf(hash, "\x00%d %d\x00", p.at, len(p.data))
		_, _ = hash.Write(p.data)
	}
	return hexDigest(hash.Sum128())
}

func (f *fitter) fit(ctx context.Context, doc document) error {
	var streams, inMemory []*piece
	for _, p := range doc.pieces {
		if p.streamed() {
			streams = append(streams, p)
		} else {
			inMemory = append(inMemory, p)
		}
	}
	if len(streams) == 0 && doc.leastJSONSize() <= int64(f.target.Limit) {
		if done, err := f.tryPlain(doc); done || err != nil {
			return err
		}
	}

	var moving []*piece
	if !f.mayFitInline(doc) {
		moving = f.largest(inMemory, doc.memory())
	}
	if err := f.move(ctx, append(moving, streams...)); err != nil {
		return err
	}
	if f.derived && len(streams) > 0 {
		var digests []byte
		for _, p := range streams {
			digests = append(digests, p.Digest...)
		}
		blinded, err := f.bus.blind(string(digests))
		if err != nil {
			return err
		}
		f.envelope.ID += "~" + Digest([]byte(blinded))
	}

	body, layered, err := f.assemble(doc)
	if err != nil {
		return err
	}
	if done, err := f.tryInline(body, layered); done || err != nil {
		return err
	}
	if moving == nil { // compression promised more than it gave
		if moving = f.largest(inMemory, doc.memory()); moving != nil {
			if err := f.move(ctx, moving); err != nil {
				return err
			}
			if body, layered, err = f.assemble(doc); err != nil {
				return err
			}
			if done, err := f.tryInline(body, layered); done || err != nil {
				return err
			}
		}
	}
	return f.storeWhole(ctx, body, layered)
}

// assemble returns the body, with claims and attachments if it has pieces.
func (f *fitter) assemble(doc document) ([]byte, format, error) {
	if len(doc.pieces) == 0 {
		return doc.body, f.format, nil
	}
	claims := make([]Claim, len(doc.pieces))
	var attached [][]byte
	for i, p := range doc.pieces {
		if claims[i] = p.Claim; !p.stored() {
			claims[i].Size = int64(len(p.data))
			attached = append(attached, p.data)
		}
	}
	body, err := encodeClaims(claims, doc.body, attached)
	if err == nil {
		err = f.bus.checkMemory(int64(len(body)) / 2) // as the receiver will
	}
	return body, f.format.with(layerClaims), err
}
