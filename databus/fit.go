package databus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus/internal/jsondoc"
	"github.com/claimbus/claimbus/databus/internal/memory"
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
	// Retention replaces the DataBus's own for this message.
	Retention time.Duration
	// EraseWith, if set, is the ID of a message whose erasure takes this one's blobs too.
	EraseWith string
	// MayRename says that the envelope's ID was only made up, so that it may give way
	// to that of an [Upload] in the message.
	MayRename bool
	// InTransaction refuses an [Upload] that would have to be copied.
	InTransaction bool
	// Serializer replaces the DataBus's own for this message.
	Serializer codec.Serializer
	// DeriveID, if set, names a message that has no ID after its content's
	// digest. If the message has streams, their digest is added to the name.
	DeriveID func(digest string) uuid.UUID
	// BeforeUpload, if set, runs once, before the message's first blob is put.
	BeforeUpload func(ctx context.Context, folder Folder) error
	// Put, if set, takes the store's place for each blob that is whole in memory, and
	// small files are read into memory for it. It may copy data, and store that at any
	// time before the envelope is sent. Calls may overlap.
	Put func(ctx context.Context, key string, data []byte) error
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
	defer f.closeHeads()
	mayRename := e.ID == "" || target.MayRename
	doc, err := f.serialize(ctx, v, int64(f.target.Limit))
	if err != nil {
		return Report{}, err
	}
	if err := f.adoptUploads(mayRename); err != nil {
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
	defer f.closeHeads()
	f.plain = true
	doc, err := f.serialize(ctx, v, d.config.MaxMemory)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(doc.Values, (*value).Streamed) {
		return d.tooLarge("more with its Blobs, which other software cannot stream")
	}
	doc, err = f.join(ctx, doc)
	if err != nil {
		return err
	}
	if bytes.HasPrefix(doc.Body, []byte(claimsPrefix)) {
		return fmt.Errorf("a plain body that starts with %s would pass for claims", claimsPrefix)
	}
	if f.borrowed {
		doc.Body, err = f.memory.Clone(ctx, doc.Body)
	}
	e.Body = doc.Body
	delete(e.Headers, FormatHeader)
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
	f.format, err = e.format()
	if err != nil {
		return err
	}
	if f.format.digest != "" && f.format.digest != Digest(e.Body) {
		return corrupt("the body's digest is not that of what was sent")
	}
	if len(f.format.layers) == maxLayers || slices.Index(f.format.layers, layerStored) >= 0 {
		return f.headersTooLarge()
	}
	if len(f.format.layers) == 0 { // else it is stated, and the layers may add to it
		f.format.size = min(int64(len(e.Body)), d.config.MaxMemory)
	}
	return f.storeBody(ctx, e.Body, f.format)
}

// fitter fits one message.
type fitter struct {
	bus      *DataBus
	envelope *Envelope
	target   Target
	format   format
	report   Report
	memory   memory.Account
	pieces   []*piece // one for each of the document's values
	borrowed bool     // the serialized body is the caller's memory
	derived  bool     // the ID comes from the content
	prepared bool     // BeforeUpload has run
	plain    bool     // nothing may go to the store
	// replacedID is the ID that gave way to an upload's. It goes into the new one's
	// ending, so that two sends of one upload are two messages.
	replacedID string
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
	target.Limit = min(target.Limit, largestSize)
	return &fitter{bus: d, envelope: e, target: target, memory: memory.Account{Reserve: target.Reserve}}, nil
}

func (f *fitter) fits() bool { return f.target.Size(f.envelope) <= f.target.Limit }

// join makes the document ordinary JSON. It has no streams.
func (f *fitter) join(ctx context.Context, doc document) (document, error) {
	return doc.Join(ctx, jsondoc.Receiver[Blob]{Memory: &f.memory}, (*value).InMemory)
}

func (f *fitter) fit(ctx context.Context, doc document) error {
	var streams, inMemory []*piece
	for _, p := range f.pieces {
		if p.Streamed() {
			streams = append(streams, p)
		} else {
			inMemory = append(inMemory, p)
		}
	}
	if len(streams) == 0 {
		if done, err := f.tryPlain(ctx, doc); done || err != nil {
			return err
		}
	}
	if err := doc.CheckPaths(); err != nil {
		return fmt.Errorf("encoding the message: %w", err)
	}

	var moving []*piece
	if !f.mayFitInline(doc) {
		moving = f.largest(inMemory, doc.Size())
	}
	if err := f.move(ctx, append(moving, streams...)); err != nil {
		return err
	}
	if err := f.addStreamsToID(streams); err != nil {
		return err
	}

	body, layered, err := f.assemble(ctx, doc)
	if err != nil {
		return err
	}
	if done, err := f.tryInline(ctx, body, layered); done || err != nil {
		return err
	}
	if moving != nil {
		return f.storeWhole(ctx, body, layered)
	}

	// Compression promised more than it gave.
	moving = f.largest(inMemory, doc.Size())
	if moving == nil {
		return f.storeWhole(ctx, body, layered)
	}
	f.memory.Release(int64(len(body)))
	if err := f.move(ctx, moving); err != nil {
		return err
	}
	body, layered, err = f.assemble(ctx, doc)
	if err != nil {
		return err
	}
	if done, err := f.tryInline(ctx, body, layered); done || err != nil {
		return err
	}
	return f.storeWhole(ctx, body, layered)
}

// assemble returns the body, with claims and attachments if it has pieces. It
// checks the sizes as the receiver will.
func (f *fitter) assemble(ctx context.Context, doc document) ([]byte, format, error) {
	if len(f.pieces) == 0 {
		return doc.Body, f.format, nil
	}
	f.format.size = doc.Size() // with the streams that turned out to be tiny
	claims := make([]Claim, len(f.pieces))
	var attached [][]byte
	for i, p := range f.pieces {
		claims[i] = p.claim
		if p.inPlace {
			claims[i].Nonce = Digest([]byte(f.envelope.ID))
		}
		if !p.claim.stored() {
			claims[i].Size = int64(len(p.Data))
			attached = append(attached, p.Data)
		}
	}
	body, err := newClaimsBody(claims, doc.Body, attached)
	if err != nil {
		return nil, format{}, err
	}
	if err := errors.Join(f.bus.checkMemory(f.format.size), f.bus.checkClaims(body.size())); err != nil {
		return nil, format{}, err
	}
	if err := f.memory.Take(ctx, body.size()); err != nil {
		return nil, format{}, err
	}
	return body.bytes(), f.format.with(layerClaims), nil
}
