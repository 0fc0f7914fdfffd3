package databus

import (
	"context"
	"crypto/rand"
	"errors"
	"reflect"
	"slices"
	"sync"
)

// A Blob inside a type with its own UnmarshalJSON is decoded where no hook
// reaches. So the JSON gets a voucher for it: random bytes that
// Blob.UnmarshalJSON redeems for the stream.
var vouchers sync.Map // string → *voucher

const voucherSize = 24

func redeem(data []byte) (Blob, bool) {
	if len(data) != voucherSize {
		return Blob{}, false
	}
	v, ok := vouchers.Load(string(data))
	if !ok {
		return Blob{}, false
	}
	v.(*voucher).redeemed = true
	return v.(*voucher).blob, true
}

type voucher struct {
	blob     Blob
	redeemed bool
}

// fillWithVouchers is fill, with vouchers for the given streams. It returns
// those that were not redeemed.
func fillWithVouchers(doc document, streams []*piece, target reflect.Value) ([]*piece, error) {
	issued := make(map[*piece]*voucher, len(streams))
	for _, p := range streams {
		issued[p] = &voucher{blob: p.blob}
	}
	doc.pieces = slices.Clone(doc.pieces)
	for i, p := range doc.pieces {
		if v := issued[p]; v != nil {
			code := make([]byte, voucherSize)
			rand.Read(code)
			vouchers.Store(string(code), v)
			defer vouchers.Delete(string(code))
			doc.pieces[i] = &piece{Claim: p.Claim, at: p.at, data: code}
		}
	}
	doc, err := doc.joined()
	if err == nil {
		_, err = fill(doc, target)
	}
	return slices.DeleteFunc(slices.Clone(streams), func(p *piece) bool { return issued[p].redeemed }), err
}

// decodeStreams decodes a document with streams that no hook took. It fetches
// one only if the receiver has a field for it that is not a Blob.
func (m *Message) decodeStreams(ctx context.Context, doc document, streams []*piece, target reflect.Value) error {
	left, err := fillWithVouchers(doc, streams, target)
	if len(left) == 0 {
		return err
	}
	if err == nil {
		// If other vouchers give the same value, the receiver ignores these streams.
		probe := reflect.New(target.Type().Elem())
		if _, err := fillWithVouchers(doc, streams, probe); err == nil && reflect.DeepEqual(probe.Interface(), target.Interface()) {
			return nil
		}
	}
	if loadErr := m.load(ctx, left); loadErr != nil {
		return errors.Join(err, loadErr)
	}
	_, err = fillWithVouchers(doc, slices.DeleteFunc(streams, func(p *piece) bool { return !p.streamed() }), target)
	return err
}
