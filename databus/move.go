package databus

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/layout"
)

const (
	// maxMoved is how many properties are worth an upload each. If that many
	// are not enough, one upload of the whole body is cheaper.
	maxMoved = 16
	// alwaysMoved is the size from which a property is worth its own upload.
	alwaysMoved = 1 << 20
)

// largest picks the pieces whose removal lets the rest fit.
func (f *fitter) largest(pieces []*piece, size int64) []*piece {
	slices.SortStableFunc(pieces, func(a, b *piece) int { return cmp.Compare(len(b.Data), len(a.Data)) })
	room := int64(f.target.Limit) * 2 / 3 // leaves space for headers, claims and base64
	for i, p := range pieces[:min(len(pieces), maxMoved)] {
		size -= int64(len(p.Data))
		if size <= room {
			return pieces[: i+1 : i+1]
		}
	}
	// The rest may still fit once compressed; if not, it moves as one blob.
	var worthwhile []*piece
	for _, p := range pieces {
		if len(p.Data) >= alwaysMoved || len(pieces) <= maxMoved && len(p.Data) > f.target.Limit {
			worthwhile = append(worthwhile, p)
		}
	}
	return worthwhile
}

func (f *fitter) move(ctx context.Context, pieces []*piece) error {
	if len(pieces) == 0 {
		return nil
	}
	u, err := f.uploader(ctx, f.bus.config.Cipher)
	if err != nil {
		return err
	}
	if err := u.noteForwards(ctx, pieces); err != nil {
		return err
	}
	err = sideBySide(ctx, len(pieces), func(ctx context.Context, i int) error {
		return inProperty(pieces[i].Path, u.upload(ctx, pieces[i]))
	})
	if err != nil {
		return err
	}
	for _, p := range pieces {
		if p.claim.stored() {
			f.report.Moved = append(f.report.Moved, p.claim)
		}
	}
	return nil
}

func (f *fitter) uploader(ctx context.Context, cipher codec.Cipher) (uploader, error) {
	config := &f.bus.config
	if f.format.folder.IsZero() {
		folder, err := f.bus.newFolder(f.target.Destination, f.target.Due, f.target.Retention)
		if err != nil {
			return uploader{}, err
		}
		f.format.folder = folder
	}
	if !f.prepared && f.target.BeforeUpload != nil {
		if err := f.target.BeforeUpload(ctx, f.format.folder); err != nil {
			return uploader{}, err
		}
	}
	if !f.prepared && f.target.EraseWith != "" {
		note := layout.ForwardKey(f.format.folder, MessageUUID(f.target.EraseWith), MessageUUID(f.envelope.ID))
		if err := config.Store.PutBytes(ctx, note, nil); err != nil {
			return uploader{}, err
		}
	}
	f.prepared = true
	return uploader{
		store: config.Store, compressor: cmp.Or(config.Compressor, codec.Snappy), cipher: cipher,
		folder: f.format.folder, id: f.envelope.ID, memory: &f.memory, put: f.target.Put,
	}, nil
}

// newFolder returns the folder for a message. A zero retention is the default.
func (d *DataBus) newFolder(to Destination, due time.Time, retention time.Duration) (Folder, error) {
	if _, ok := layout.ParseDestination(string(to)); !ok {
		return Folder{}, errors.New("the Destination must come from databus.Queue or databus.Topic")
	}
	if err := checkRetention(retention); err != nil {
		return Folder{}, err
	}
	if now := time.Now(); due.Before(now) {
		due = now
	}
	return layout.NewFolder(to, due, cmp.Or(retention, d.config.Retention)), nil
}

// storeWhole moves the whole body to the store.
func (f *fitter) storeWhole(ctx context.Context, body []byte, layered format) error {
	if f.bus.config.Cipher == nil {
		return f.storeBody(ctx, body, layered)
	}
	// Ciphertext would not compress on its way.
	c := cmp.Or(f.bus.config.Compressor, codec.Snappy)
	if sampleRatio(c, bytes.NewReader(body), int64(len(body))) < worthwhileRatio {
		space, giveBack, err := f.memory.Borrow(ctx, int64(len(body)))
		if err != nil {
			return err
		}
		defer giveBack()
		if n, fits := c.CompressInto(space[:len(body)], body); fits {
			layered = layered.with(compressionLayer(c, len(body)))
			body = space[:n]
		}
	}
	body, layered, err := f.sealed(ctx, body, layered)
	if err != nil {
		return err
	}
	return f.storeBody(ctx, body, layered)
}

func (f *fitter) storeBody(ctx context.Context, body []byte, layered format) error {
	u, err := f.uploader(ctx, nil)
	if err != nil {
		return err
	}
	claim := Claim{Kind: KindBody}
	if err := u.putBytes(ctx, &claim, body); err != nil {
		return err
	}
	pointer, err := newClaimsBody([]Claim{claim}, []byte("null"), nil)
	if err != nil {
		return err
	}
	layered.folder = f.format.folder
	f.envelope.setBody(pointer.bytes(), layered.with(layerStored))
	f.report.Moved = append(f.report.Moved, claim)
	if !f.fits() {
		return f.headersTooLarge()
	}
	return nil
}

func (f *fitter) headersTooLarge() error {
	return fmt.Errorf("%w: with its whole body in the store, the message takes %d bytes and the limit is %d; its headers must be smaller",
		ErrTooLarge, f.target.Size(f.envelope), f.target.Limit)
}
