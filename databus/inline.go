package databus

import (
	"bytes"
	"cmp"

	"github.com/claimbus/claimbus/codec"
)

// A sample's small windows hide repeats that the whole has, so the whole
// compresses to about this share of what a sample suggests, or more.
const bestOverSample = 0.6

// tryPlain tries the message's ordinary serialized form.
func (f *fitter) tryPlain(doc document) (bool, error) {
	doc, err := doc.joined()
	if err != nil {
		return false, err
	}
	return f.try(doc.body, f.format, f.borrowed)
}

// tryInline tries body as it is, then compressed.
func (f *fitter) tryInline(body []byte, layered format) (bool, error) {
	if len(layered.layers) > 0 { // with none, it was tried as the plain body
		if done, err := f.try(body, layered, false); done || err != nil {
			return done, err
		}
	}
	if f.snappyIsEnough(body) {
		if done, err := f.tryCompressed(codec.Snappy, body, layered); done || err != nil {
			return done, err
		}
	}
	if f.leastCompressed(body) > float64(f.target.Limit) {
		return false, nil
	}
	return f.tryCompressed(f.inlineCompressor(), body, layered)
}

func (f *fitter) tryCompressed(c *codec.Compressor, body []byte, layered format) (bool, error) {
	scratch := borrowBuffer(min(len(body), f.target.Limit))
	defer returnBuffer(scratch)
	done, err := f.try(c.Compress(scratch.AvailableBuffer(), body), layered.with(compressionLayer(c, len(body))), true)
	f.report.Compressed = done
	return done, err
}

// snappyIsEnough reports whether the faster compressor will very likely make the
// parts fit. For a small limit, the slower one costs little.
func (f *fitter) snappyIsEnough(parts ...[]byte) bool {
	room := float64(f.target.Limit)
	if f.bus.config.Compressor != nil || room < sampleWindows*sampleWindow {
		return false
	}
	for _, part := range parts {
		if len(part) < minPiece {
			room -= float64(len(part))
		} else if room -= float64(len(part)) * sampleRatio(codec.Snappy, bytes.NewReader(part), int64(len(part))); room < 0 {
			break
		}
	}
	return room >= 0
}

// try makes body the envelope's if it fits. A borrowed body is copied then.
func (f *fitter) try(body []byte, layered format, borrowed bool) (bool, error) {
	if len(body) > f.target.Limit {
		return false, nil
	}
	if f.bus.config.Cipher != nil {
		var err error
		if body, layered, err = f.sealed(body, layered); err != nil {
			return false, err
		}
	} else if borrowed {
		body = bytes.Clone(body)
	}
	f.envelope.setBody(body, layered)
	return f.fits(), nil
}

func (f *fitter) sealed(body []byte, layered format) ([]byte, format, error) {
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
	if float64(doc.memory()) <= limit {
		return true
	}
	parts := [][]byte{doc.body}
	for _, p := range doc.pieces {
		parts = append(parts, p.data)
	}
	if f.snappyIsEnough(parts...) {
		return true
	}
	for _, part := range parts {
		if limit -= f.leastCompressed(part); limit < 0 {
			return false
		}
	}
	return true
}

// leastCompressed is a hopeful estimate of data's compressed size.
func (f *fitter) leastCompressed(data []byte) float64 {
	if len(data) < minPiece {
		return 0
	}
	ratio := sampleRatio(f.inlineCompressor(), bytes.NewReader(data), int64(len(data)))
	if ratio < worthwhileRatio {
		ratio *= bestOverSample
	}
	return ratio * float64(len(data))
}
