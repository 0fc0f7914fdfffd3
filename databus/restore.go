package databus

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus/internal/jsondoc"
	"github.com/claimbus/claimbus/databus/internal/memory"
)

// Restore decodes the message in e into the pointer v, fetching and verifying
// what was moved to the store. A [Blob] is fetched when it is opened. See
// [Message.Decode] for what becomes of v.
func (d *DataBus) Restore(ctx context.Context, e *Envelope, v any) error {
	m, err := d.Fetch(ctx, e)
	if err != nil {
		return err
	}
	return m.Decode(ctx, v)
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
	fetcher := &fetcher{bus: d, memory: memory.Account{Reserve: reserve}}
	u := unwrapper{fetcher: fetcher, envelope: e, format: f, Message: &Message{
		fetcher:    fetcher,
		fetched:    ctx,
		serializer: d.Serializer(e.ContentType),
		doc:        document{Body: e.Body},
		borrowed:   true,
	}}
	// The stated size is only a forecast. Each step takes what it really needs.
	if err := u.memory.Expect(ctx, int64(len(e.Body))+f.size); err != nil {
		return nil, err
	}
	if err := u.memory.Take(ctx, int64(len(e.Body))); err != nil {
		return nil, err
	}
	for i, layer := range slices.Backward(f.layers) {
		if err := u.unwrap(ctx, layer, f.layers[:i]); err != nil {
			return nil, err
		}
	}
	u.size = max(u.size, int64(len(u.doc.Body)))
	return u.Message, nil
}

// unwrapper undoes an envelope's layers.
type unwrapper struct {
	*Message
	*fetcher
	envelope *Envelope
	format   format
	cipher   codec.Cipher // set inside the sealed layer, whose blobs are encrypted too
}

func (u *unwrapper) unwrap(ctx context.Context, layer string, inner []string) (err error) {
	var body []byte
	switch layer {
	case layerClaims:
		isJSON := u.serializer == codec.JSON || u.envelope.ContentType == codec.JSON.ContentType()
		if len(inner) > 0 || !isJSON {
			return corrupt("claims wrap something that is not JSON")
		}
		return u.unwrapClaims(ctx)
	case layerStored:
		body, err = u.unwrapStored(ctx)
	case layerSealed:
		body, err = u.unseal(ctx, inner)
	default:
		body, err = u.decompress(ctx, layer)
	}
	if !u.borrowed {
		u.memory.Release(int64(len(u.doc.Body)))
	}
	u.doc.Body = body
	u.borrowed = false
	return err
}

func (u *unwrapper) unseal(ctx context.Context, inner []string) ([]byte, error) {
	u.cipher = u.bus.config.Cipher
	if err := u.memory.Take(ctx, int64(len(u.doc.Body))); err != nil {
		return nil, err
	}
	return unseal(u.cipher, u.envelope, u.doc.Body, inner)
}

// takeLayer makes room for the body inside a layer.
func (u *unwrapper) takeLayer(ctx context.Context, size int64) error {
	if err := u.bus.checkLayer(size); err != nil {
		return err
	}
	return u.memory.Take(ctx, size)
}

func (u *unwrapper) decompress(ctx context.Context, layer string) ([]byte, error) {
	name, stated, _ := strings.Cut(layer, ":")
	size, err := strconv.ParseUint(stated, 10, strconv.IntSize-2)
	compressor := codec.CompressorNamed(name)
	if compressor == nil || err != nil {
		return nil, corrupt("unknown layer %.40q", layer)
	}
	if err := u.takeLayer(ctx, int64(size)); err != nil {
		return nil, err
	}
	body, err := compressor.Decompress(u.doc.Body, int(size))
	if err != nil {
		return nil, corrupt("decompressing the body: %s", err.Error())
	}
	return body, nil
}

func (u *unwrapper) unwrapStored(ctx context.Context) ([]byte, error) {
	claims, _, _, err := decodeClaims(ctx, &u.memory, u.doc.Body)
	if err != nil {
		return nil, err
	}
	if len(claims) != 1 || claims[0].Kind != KindBody || !claims[0].stored() {
		return nil, corrupt("a stored body needs exactly one claim, on the body")
	}
	source, err := u.source(claims[0])
	if err != nil {
		return nil, err
	}
	if err := u.takeLayer(ctx, source.size()); err != nil {
		return nil, err
	}
	if err := u.memory.Take(ctx, source.memory()); err != nil {
		return nil, err
	}
	defer u.memory.Release(source.memory())
	return source.readAll(ctx)
}

func (u *unwrapper) unwrapClaims(ctx context.Context) error {
	claims, body, attached, err := decodeClaims(ctx, &u.memory, u.doc.Body)
	if err != nil {
		return err
	}
	if u.borrowed {
		attached, err = u.memory.Clone(ctx, attached)
		if err != nil {
			return err
		}
	}
	u.scope = new(scope)
	var values, moved, streams []*value
	for _, c := range claims {
		v := &value{Path: c.Path, Kind: jsondoc.Kind(c.Kind)}
		values = append(values, v)
		if !c.stored() {
			if c.Size > int64(len(attached)) {
				return corrupt("the attachment for %.200q is cut short", c.Path)
			}
			v.Data = attached[:c.Size:c.Size]
			attached = attached[c.Size:]
			continue
		}
		v.Blob.source, err = u.source(c)
		if err != nil {
			return err
		}
		if c.Kind == KindStream {
			streams = append(streams, v)
		} else {
			moved = append(moved, v)
		}
	}
	if len(attached) > 0 {
		return corrupt("the body has %d bytes that no claim names", len(attached))
	}
	u.doc, err = jsondoc.Locate(body, values)
	if err != nil {
		return corrupt("%w", err)
	}
	u.size = u.doc.Size()
	if err := u.bus.checkMemory(u.size); err != nil {
		return err
	}
	if err := u.load(ctx, moved); err != nil {
		return err
	}
	// For the handler to read one stream at a time. It must not wait for that later.
	return u.memory.Take(ctx, readerMemory(streams))
}

func (u *unwrapper) source(c Claim) (*storedSource, error) {
	if u.format.folder.IsZero() {
		return nil, corrupt("the message has a claim, but no folder")
	}
	key := c.key(u.format.folder, u.envelope.ID)
	return &storedSource{store: u.bus.config.Store, cipher: u.cipher, claim: c, key: key, scope: u.scope}, nil
}
