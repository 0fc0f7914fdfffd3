package databus

import (
	"bytes"
	"cmp"
	"context"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus/internal/jsondoc"
)

// A sample's small windows hide repeats that the whole has, so the whole
// compresses to about this share of what a sample suggests, or more.
const bestOverSample = 0.6

// tryPlain tries the message's ordinary serialized form.
func (f *fitter) tryPlain(ctx context.Context, doc document) (bool, error) {
	// Base64 and escapes must not take it past MaxMemory: a retry may have to
	// move this body to the store as it is.
	most := min(int64(f.target.Limit), f.bus.config.MaxMemory)
	if doc.Size() > most || doc.JoinedSize() > most {
		return false, nil
	}
	doc, err := f.join(ctx, doc)
	if err != nil {
		return false, err
	}
	return f.try(ctx, doc.Body, f.format, f.borrowed)
}

// tryInline tries body as it is, then compressed.
func (f *fitter) tryInline(ctx context.Context, body []byte, layered format) (bool, error) {
	if len(layered.layers) > 0 { // with none, it was tried as the plain body
		if done, err := f.try(ctx, body, layered, false); done || err != nil {
			return done, err
		}
	}
	if f.snappyIsEnough(body) {
		if done, err := f.tryCompressed(ctx, codec.Snappy, body, layered); done || err != nil {
			return done, err
		}
	}
	if f.leastCompressed(body) > float64(f.target.Limit) {
		return false, nil
	}
	return f.tryCompressed(ctx, f.inlineCompressor(), body, layered)
}

func (f *fitter) tryCompressed(ctx context.Context, c *codec.Compressor, body []byte, layered format) (bool, error) {
	room := min(len(body), f.target.Limit)
	space, giveBack, err := f.memory.Borrow(ctx, int64(room))
	if err != nil {
		return false, err
	}
	defer giveBack()
	n, fits := c.CompressInto(space[:room], body)
	if !fits {
		return false, nil
	}
	f.report.Compressed, err = f.try(ctx, space[:n], layered.with(compressionLayer(c, len(body))), true)
	return f.report.Compressed, err
}

// snappyIsEnough reports whether the faster compressor will very likely make the
// parts fit. For a small limit, the slower one costs little.
func (f *fitter) snappyIsEnough(parts ...[]byte) bool {
	room := float64(f.target.Limit)
	if f.bus.config.Compressor != nil || room < sampleWindows*sampleWindow {
		return false
	}
	for _, part := range parts {
		ratio := 1.0
		if len(part) >= jsondoc.MinValue {
			ratio = sampleRatio(codec.Snappy, bytes.NewReader(part), int64(len(part)))
		}
		room -= ratio * float64(len(part))
		if room < 0 {
			return false
		}
	}
	return true
}

// try makes body the envelope's if it fits. A borrowed body is copied then.
func (f *fitter) try(ctx context.Context, body []byte, layered format, borrowed bool) (fits bool, err error) {
	if len(body) > f.target.Limit {
		return false, nil
	}
	if f.bus.config.Cipher != nil {
		body, layered, err = f.sealed(ctx, body, layered)
	} else if borrowed {
		body, err = f.memory.Clone(ctx, body)
	}
	if err != nil {
		return false, err
	}
	f.envelope.setBody(body, layered)
	return f.fits(), nil
}

func (f *fitter) sealed(ctx context.Context, body []byte, layered format) ([]byte, format, error) {
	size := int64(len(body))
	if err := f.memory.Take(ctx, size+sealOverhead(size)); err != nil {
		return nil, layered, err
	}
	body, err := seal(f.bus.config.Cipher, f.envelope, body, layered.layers)
	return body, layered.with(layerSealed), err
}

func (f *fitter) inlineCompressor() *codec.Compressor {
	return cmp.Or(f.bus.config.Compressor, codec.Zstd)
}

// mayFitInline reports whether compression has a chance to make all of the
// document that is in memory fit.
func (f *fitter) mayFitInline(doc document) bool {
	limit := float64(f.target.Limit)
	if float64(doc.Size()) <= limit {
		return true
	}
	parts := [][]byte{doc.Body}
	for _, v := range doc.Values {
		parts = append(parts, v.Data)
	}
	if f.snappyIsEnough(parts...) {
		return true
	}
	for _, part := range parts {
		limit -= f.leastCompressed(part)
		if limit < 0 {
			return false
		}
	}
	return true
}

// leastCompressed is a hopeful estimate of data's compressed size.
func (f *fitter) leastCompressed(data []byte) float64 {
	if len(data) < jsondoc.MinValue {
		return 0
	}
	ratio := sampleRatio(f.inlineCompressor(), bytes.NewReader(data), int64(len(data)))
	if ratio < worthwhileRatio {
		ratio *= bestOverSample
	}
	return ratio * float64(len(data))
}
