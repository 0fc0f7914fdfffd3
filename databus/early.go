package databus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/internal/layout"
)

// A receiver builds a blob's key from the message's ID and folder, and a Cipher
// binds the bytes to that key. So an early upload chooses both, and the message
// that sends it takes them over. The folder's hour is the last in which that message
// may be due, so the janitor needs to know nothing about uploads.

// UploadWindow is how long an [Upload] can be sent, at least.
const UploadWindow = 24 * time.Hour

// ErrNoUpload means that an [Upload] has expired or was erased, or that a token
// is not that of an upload. Nothing was sent.
var ErrNoUpload = errors.New("the upload is not there")

var errUploadDeleted = fmt.Errorf("%w: it was erased, or deleted from the store", ErrNoUpload)

// Upload is a Blob that was stored ahead of its message. One that is never sent
// goes with the janitor.
type Upload struct {
	// Blob goes into the message.
	Blob Blob
	// ID is what the message's ID starts with. It also names the upload for erasure.
	ID string
	// Token gives the Upload back in another request or process. It is safe in a
	// URL, and cannot be guessed or altered. Whoever has it can use the upload.
	Token string
	// Deadline is the latest that the message can be due.
	Deadline time.Time
}

// UploadTarget describes the message that an upload is for.
type UploadTarget struct {
	Destination Destination
	// ID, if set, is the message's exact ID.
	ID string
	// BaseID, if set, replaces the new UUID that the message's ID starts with.
	BaseID uuid.UUID
	// Delay is added to [UploadWindow].
	Delay time.Duration
	// Retention replaces the DataBus's own.
	Retention time.Duration
	// Beside, if set, is an earlier upload for the same message. It takes the place
	// of the fields above.
	Beside *Upload
	// Reserve, if set, is asked before the upload takes memory.
	Reserve Reserve
}

// slot is the place in the store that an upload has chosen for its message.
type slot struct {
	bus     *DataBus
	folder  Folder
	id      string
	exactID bool // the user chose it, so it gets no ending
}

func (s *slot) deadline() time.Time { return s.folder.Hour.End() }

func checkDeadline(folder Folder) error {
	if deadline := folder.Hour.End(); time.Now().After(deadline) {
		return fmt.Errorf("%w: it expired at %s; upload it again", ErrNoUpload, deadline.Format(time.RFC3339))
	}
	return nil
}

// uploaded returns the source of a Blob that is an upload, or nil.
func (b Blob) uploaded() *storedSource {
	if stored, ok := b.current().(*storedSource); ok && stored.slot != nil {
		return stored
	}
	return nil
}

// Upload stores a Blob now, so that [DataBus.Fit] has nothing to transfer later.
func (d *DataBus) Upload(ctx context.Context, blob Blob, target UploadTarget) (Upload, error) {
	if blob.IsZero() {
		return Upload{}, errors.New("the Blob is absent")
	}
	s, err := d.newSlot(target)
	if err != nil {
		return Upload{}, err
	}
	p := &piece{value: &value{Blob: blob}, claim: Claim{Kind: KindStream}, staysStored: true}
	f := &fitter{bus: d, envelope: &Envelope{ID: s.id}, format: format{folder: s.folder}, pieces: []*piece{p}}
	f.memory.Reserve = target.Reserve
	defer f.closeHeads()
	u, err := f.uploader(ctx, d.config.Cipher)
	if err != nil {
		return Upload{}, err
	}
	u.slot = s
	if err := u.noteForwards(ctx, f.pieces); err != nil {
		return Upload{}, err
	}
	if err := u.upload(ctx, p); err != nil {
		return Upload{}, err
	}
	token, err := s.putReceipt(ctx, p.claim)
	if err != nil {
		return Upload{}, err
	}
	return s.upload(p.claim, token), nil
}

func (d *DataBus) newSlot(target UploadTarget) (*slot, error) {
	if target.Beside != nil {
		first := target.Beside.Blob.uploaded()
		if first == nil || first.slot.bus != d {
			return nil, errors.New("the earlier Upload is not one of this bus")
		}
		return first.slot, checkDeadline(first.slot.folder)
	}
	if target.Delay > MaxRetention {
		return nil, errors.New("the delay is over a century")
	}
	folder, err := d.newFolder(target.Destination, time.Now().Add(max(target.Delay, 0)+UploadWindow), target.Retention)
	s := &slot{bus: d, folder: folder, id: target.ID, exactID: target.ID != ""}
	if target.BaseID != uuid.Nil {
		s.id = cmp.Or(s.id, target.BaseID.String())
	}
	s.id = cmp.Or(s.id, NewID())
	return s, err
}

func (s *slot) upload(c Claim, token string) Upload {
	config := &s.bus.config
	stored := &storedSource{store: config.Store, cipher: config.Cipher, claim: c, key: c.key(s.folder, s.id), slot: s}
	return Upload{Blob: Blob{source: stored}, ID: s.id, Token: token, Deadline: s.deadline()}
}

// adoptUploads gives the message the slot of its first upload that suits it. An
// upload that is elsewhere is copied, like a received Blob.
func (f *fitter) adoptUploads(mayRename bool) error {
	for _, p := range f.pieces {
		stored := p.Blob.uploaded()
		if stored == nil {
			continue
		}
		if err := checkDeadline(stored.slot.folder); err != nil {
			return inProperty(p.Path, err)
		}
		obstacle := f.obstacleTo(stored, p.Blob.downloadable, mayRename)
		if obstacle != "" && f.target.InTransaction {
			return inProperty(p.Path, fmt.Errorf("the upload would have to be copied inside the transaction, because %s", obstacle))
		} else if obstacle != "" {
			continue
		}
		p.inPlace = true
		f.format.folder = stored.slot.folder
		if mayRename {
			mayRename = false
			f.replacedID = f.envelope.ID
			f.envelope.ID = stored.slot.id
			f.derived = !stored.slot.exactID
		}
	}
	return nil
}

// obstacleTo says why the message cannot claim an upload where it is, or is "".
func (f *fitter) obstacleTo(stored *storedSource, downloadable, mayRename bool) string {
	s, target := stored.slot, &f.target
	sameID := mayRename || MessageUUID(f.envelope.ID) == MessageUUID(s.id)
	switch {
	case s.bus != f.bus:
		return "another bus made it; pass its Token to this bus's ResumeUpload"
	case s.folder.Destination != target.Destination:
		return fmt.Sprintf("it was uploaded for %s", s.folder.Destination)
	case !f.format.folder.IsZero() && (f.format.folder != s.folder || !sameID):
		return "it was uploaded apart from the message's first upload; use UploadBeside"
	case !sameID:
		return "the message has an ID of its own; give the upload the same WithID"
	case target.Due.After(s.deadline()):
		return "the message is due after the upload's Deadline; give the upload the same WithDelay"
	case target.Retention != 0 && layout.NewFolder(target.Destination, target.Due, target.Retention).Retention != s.folder.Retention:
		return "the message has another retention; give the upload the same WithRetention"
	case downloadable && stored.claim.Encoding != "" && stored.cipher == nil:
		return "it is stored compressed; call Downloadable before the upload"
	}
	return ""
}

// claimUpload completes the claim on an upload that stays where it is.
func (u uploader) claimUpload(ctx context.Context, c *Claim, stored *storedSource) error {
	found, err := u.store.Exists(ctx, stored.key, stored.claim.Size)
	if err != nil {
		return err
	}
	if !found {
		return errUploadDeleted
	}
	path := c.Path
	*c = stored.claim
	c.Path = path
	return nil
}
