package databus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/codec"
)

// parallelBlobs is how many of one message's blobs move at once.
const parallelBlobs = 8

// Restore decodes the message in e into the pointer v, fetching and verifying
// what was moved to the store. A [Blob] is fetched when it is opened.
func (d *DataBus) Restore(ctx context.Context, e *Envelope, v any) error {
	m, err := d.Fetch(ctx, e)
	if err != nil {
		return err
	}
	return m.Decode(ctx, v)
}

// Message is a fetched message, ready to decode once. It shares no memory with
// its envelope that a decoded value could change.
type Message struct {
	bus        *DataBus
	serializer codec.Serializer
	doc        document
	borrowed   bool // doc.body is the envelope's own
	scope      *scope
}

// Fetch is the first half of [DataBus.Restore]: it undoes what Fit did, up to
// decoding. It reads no key but those of e's own ID, in e's folder.
func (d *DataBus) Fetch(ctx context.Context, e *Envelope) (*Message, error) {
	return d.FetchWithin(ctx, e, nil)
}

// FetchWithin is [DataBus.Fetch] that asks reserve before it takes memory, as
// does the message that it returns.
func (d *DataBus) FetchWithin(ctx context.Context, e *Envelope, reserve Reserve) (*Message, error) {
	f, err := e.format()
	switch {
	case err != nil:
		return nil, err
	case f.digest == "" && bytes.HasPrefix(e.Body, []byte(claimsPrefix)):
		return nil, corrupt("the body has claims, but the %s header is gone", FormatHeader)
	case f.digest != "" && f.digest != Digest(e.Body):
		return nil, corrupt("the body's digest is not that of what was sent")
	case d.config.Cipher != nil && !d.config.AcceptPlaintext && !slices.Contains(f.layers, layerSealed):
		return nil, ErrPlaintext
	}
	if err := d.checkMemory(f.size); err != nil {
		return nil, err
	}
	if err := reserve.upTo(ctx, max(f.size, int64(len(e.Body)))); err != nil {
		return nil, err
	}
	u := unwrapper{envelope: e, format: f, Message: &Message{
		bus: d, serializer: d.Serializer(e.ContentType), doc: document{body: e.Body}, borrowed: true,
	}}
	for i, layer := range slices.Backward(f.layers) {
		if err := u.unwrap(ctx, layer, f.layers[:i]); err != nil {
			return nil, err
		}
	}
	return u.Message, nil
}

// unwrapper peels an envelope's layers.
type unwrapper struct {
	*Message
	envelope *Envelope
	format   format
	cipher   codec.Cipher // set inside the sealed layer, whose blobs are encrypted too
}

func (u *unwrapper) unwrap(ctx context.Context, layer string, inner []string) (err error) {
	switch layer {
	case layerClaims:
		if len(inner) > 0 || u.serializer != codec.JSON {
			return corrupt("claims wrap something that is not JSON")
		}
		return u.unwrapClaims(ctx)
	case layerStored:
		u.doc.body, err = u.unwrapStored(ctx)
	case layerSealed:
		u.cipher = u.bus.config.Cipher
		u.doc.body, err = unseal(u.cipher, u.envelope, u.doc.body, inner)
	default:
		u.doc.body, err = u.decompress(layer)
	}
	u.borrowed = false
	return err
}

// checkLayerSize allows for what claims and encryption add to a message.
func (u *unwrapper) checkLayerSize(size int64) error { return u.bus.checkMemory(size / 2) }

func (u *unwrapper) decompress(layer string) ([]byte, error) {
	name, stated, _ := strings.Cut(layer, ":")
	size, err := strconv.ParseUint(stated, 10, strconv.IntSize-2)
	compressor := codec.CompressorNamed(name)
	if compressor == nil || err != nil {
		return nil, corrupt("unknown layer %.40q", layer)
	}
	if err := u.checkLayerSize(int64(size)); err != nil {
		return nil, err
	}
	body, err := compressor.Decompress(u.doc.body, int(size))
	if err != nil {
		return nil, corrupt("decompressing the body: %s", err.Error())
	}
	return body, nil
}

func (u *unwrapper) unwrapStored(ctx context.Context) ([]byte, error) {
	claims, _, _, err := decodeClaims(u.doc.body)
	if err != nil {
		return nil, err
	}
	if len(claims) != 1 || claims[0].Kind != KindBody || !claims[0].stored() {
		return nil, corrupt("a stored body needs exactly one claim, on the body")
	}
	source, err := u.source(claims[0])
	if err = errors.Join(err, u.checkLayerSize(claims[0].Size)); err != nil {
		return nil, err
	}
	return source.readAll(ctx)
}

func (u *unwrapper) unwrapClaims(ctx context.Context) error {
	claims, body, attached, err := decodeClaims(u.doc.body)
	if err != nil {
		return err
	}
	if u.borrowed {
		attached = bytes.Clone(attached)
	}
	u.scope = new(scope)
	var pieces, eager []*piece
	for _, c := range claims {
		p := &piece{Claim: c}
		pieces = append(pieces, p)
		if !c.stored() {
			if c.Size > int64(len(attached)) {
				return corrupt("the attachment for %.200q is cut short", c.Path)
			}
			p.data, attached = attached[:c.Size:c.Size], attached[c.Size:]
			continue
		}
		source, err := u.source(c)
		if err != nil {
			return err
		}
		if p.blob = (Blob{source: source}); c.Kind != KindStream {
			eager = append(eager, p)
		}
	}
	if len(attached) > 0 {
		return corrupt("the body has %d bytes that no claim names", len(attached))
	}
	if u.doc, err = locate(body, pieces); err != nil {
		return err
	}
	return u.load(ctx, eager)
}

func (u *unwrapper) source(c Claim) (*storedSource, error) {
	if u.format.folder.IsZero() {
		return nil, corrupt("the message has a claim, but no folder")
	}
	key := c.key(u.format.folder, u.envelope.ID)
	return &storedSource{store: u.bus.config.Store, cipher: u.cipher, claim: c, key: key, scope: u.scope}, nil
}

// load fetches stored pieces into memory, side by side.
func (m *Message) load(ctx context.Context, pieces []*piece) error {
	total := m.doc.memory()
	for _, p := range pieces {
		if err := m.bus.checkMemory(p.Size); err != nil {
			return fmt.Errorf("property %.200q: %w", p.Path, err)
		}
		total += p.Size
	}
	if err := m.bus.checkMemory(total); err != nil {
		return err
	}
	return eachPiece(ctx, pieces, func(ctx context.Context, p *piece) (err error) {
		p.data, err = p.blob.source.(*storedSource).readAll(ctx)
		p.blob = Blob{}
		return err
	})
}

// eachPiece runs work on the pieces side by side, and names the one that fails.
func eachPiece(ctx context.Context, pieces []*piece, work func(context.Context, *piece) error) error {
	run := func(ctx context.Context, p *piece) error {
		if err := work(ctx, p); err != nil {
			return fmt.Errorf("property %.200q: %w", p.Path, err)
		}
		return nil
	}
	if len(pieces) == 1 {
		return run(ctx, pieces[0])
	}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(parallelBlobs)
	for _, p := range pieces {
		if running.Err() != nil {
			break
		}
		group.Go(func() error { return run(running, p) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// Decode decodes the message into the pointer v.
func (m *Message) Decode(ctx context.Context, v any) error {
	if len(m.doc.pieces) > 0 {
		return m.decodeJSON(ctx, v)
	}
	if m.serializer == codec.JSON {
		return codec.JSON.Unmarshal(m.doc.body, v)
	}
	body, err := m.Bytes(ctx)
	if err != nil {
		return err
	}
	return m.serializer.Unmarshal(body, v)
}

// Bytes returns the body as its serializer alone would have written it, with
// every Blob in it, so it must fit [Config.MaxMemory].
func (m *Message) Bytes(ctx context.Context) ([]byte, error) {
	if len(m.doc.pieces) == 0 && m.borrowed {
		return bytes.Clone(m.doc.body), nil
	}
	streams := slices.DeleteFunc(slices.Clone(m.doc.pieces), func(p *piece) bool { return !p.streamed() })
	if err := m.load(ctx, streams); err != nil {
		return nil, err
	}
	doc, err := m.doc.joined()
	return doc.body, err
}

// Outline is [Message.Bytes] with "" in the place of each of [Message.Streams],
// which it does not fetch.
func (m *Message) Outline() ([]byte, error) {
	doc, err := m.doc.joined()
	return bytes.Clone(doc.body), err
}

// Streams returns the Blobs that are in the store and not yet fetched, by their
// JSON Pointers.
func (m *Message) Streams() map[string]Blob {
	streams := map[string]Blob{}
	for _, p := range m.doc.pieces {
		if p.streamed() {
			streams[p.Path] = p.blob
		}
	}
	return streams
}

// Elements splits a message that is a JSON array, so that each element can
// decode into a type of its own. Closing m closes them too.
func (m *Message) Elements() ([]*Message, error) {
	docs, err := m.doc.elements()
	elements := make([]*Message, len(docs))
	for i, doc := range docs {
		elements[i] = &Message{bus: m.bus, serializer: codec.JSON, doc: doc, borrowed: m.borrowed, scope: m.scope}
	}
	return elements, err
}
