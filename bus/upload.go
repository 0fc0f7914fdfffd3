package bus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// WithRetention keeps this message's blobs for at least d after it is due, in
// place of [Config.Retention]. It is rounded up to whole hours. As always, blobs
// stay for longer while the message waits or is a dead letter.
func WithRetention(d time.Duration) SendOption {
	return func(m *Outgoing) {
		m.retention = d
		if d <= 0 || d > databus.MaxRetention {
			m.invalid = fmt.Errorf("the retention is %v, and must be more than zero and at most a century", d)
		}
	}
}

// Upload stores a Blob for a message that goes to queue within the next 24 hours.
// Put the result's Blob into that message. Its send then transfers nothing, so a
// transaction around it stays short. An upload that is never sent goes with the
// janitor, and one that is sent too late fails with [databus.ErrNoUpload].
//
// If the send will have [WithID], [WithDelay] or [WithRetention], give them here
// too. Other options have no effect. An upload that does not suit its message is
// copied by a direct send, and refused by an outbox.
func (b *Bus) Upload(ctx context.Context, queue string, blob databus.Blob, options ...SendOption) (databus.Upload, error) {
	return b.uploadFor(ctx, transport.Address{Name: queue}, blob, options)
}

// UploadForTopic is [Bus.Upload] for an event.
func (b *Bus) UploadForTopic(ctx context.Context, topic string, blob databus.Blob, options ...SendOption) (databus.Upload, error) {
	return b.uploadFor(ctx, transport.Address{Name: topic, Topic: true}, blob, options)
}

// UploadBeside stores a further Blob for the message that first is for.
func (b *Bus) UploadBeside(ctx context.Context, first databus.Upload, blob databus.Blob) (databus.Upload, error) {
	return b.upload(ctx, blob, databus.UploadTarget{Beside: &first})
}

// ResumeUpload returns the upload that has a token, in any process with the same
// store and keys. The token may come from a user: for any other text, and once the
// upload has expired, the error matches [databus.ErrNoUpload].
func (b *Bus) ResumeUpload(ctx context.Context, token string) (databus.Upload, error) {
	return b.databus.ResumeUpload(ctx, token)
}

func (b *Bus) uploadFor(ctx context.Context, to transport.Address, blob databus.Blob, options []SendOption) (databus.Upload, error) {
	m := &Outgoing{To: to, Body: blob}
	for _, option := range options {
		option(m)
	}
	route, err := b.admitSend(ctx, m)
	if err == nil && route.Foreign {
		err = fmt.Errorf("%w: other software reads this destination, and takes no Blob from the store", errors.ErrUnsupported)
	}
	if err != nil {
		return databus.Upload{}, fmt.Errorf("upload for %.300q: %w", to.Name, err)
	}
	target := databus.UploadTarget{Destination: route.Destination, ID: m.ID, Delay: m.Delay, Retention: m.retention}
	if cause := causeOf(ctx); cause != nil { // so that a retried handler repeats its IDs
		target.BaseID = cause.deriver(route.Destination, "", "upload")("")
	}
	return b.upload(ctx, blob, target)
}

func (b *Bus) upload(ctx context.Context, blob databus.Blob, target databus.UploadTarget) (upload databus.Upload, err error) {
	if !b.sends.enter() {
		return upload, fmt.Errorf("upload: %w", ErrClosed)
	}
	defer b.sends.leave()
	memory := b.fitting.Reservation()
	defer memory.Release()
	target.Reserve = reserveForSend(&memory)
	if _, err = b.ledger.Prepare(ctx); err == nil { // while the store has room
		upload, err = b.databus.Upload(ctx, blob, target)
	}
	if err != nil {
		return upload, fmt.Errorf("upload: %w", err)
	}
	return upload, nil
}
