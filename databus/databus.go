// Package databus is the claim check. [DataBus.Fit] makes a value fit a size
// limit, by compressing it or by moving parts of it to a blob store, and
// [DataBus.Restore] gets it back. Package bus uses it; it also works alone,
// with any broker client.
package databus

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/fault"
)

// Defaults and limits.
const (
	DefaultRetention = 14 * 24 * time.Hour
	// DefaultMaxMemory is the default of [Config.MaxMemory].
	DefaultMaxMemory = 1 << 30
	// MaxClaims is the most Blobs of one message that can be in the store.
	MaxClaims = 100_000
	// MaxRetention is the longest retention, about a century.
	MaxRetention = 36500 * 24 * time.Hour
)

// Kinds of failure, to match with errors.Is.
var (
	// ErrCorrupt means that an envelope or a blob is cut, altered or forged.
	ErrCorrupt = errors.New("corrupt")
	// ErrTooLarge means that a message is past a stated limit.
	ErrTooLarge = fault.ErrTooLarge
	// ErrNewerFormat means that the data needs a later release. It is untouched.
	ErrNewerFormat = fault.ErrNewerFormat
	// ErrWrongType means that a message is a JSON object with members, and the
	// struct that it was to be decoded into has none of them.
	ErrWrongType = errors.New("the message is of another type")
	// ErrPlaintext means that a receiver with keys got an unencrypted message.
	ErrPlaintext = errors.New("the message is not encrypted; set AcceptPlaintext to take it during a migration")
)

// Config sets up a [DataBus]. Only Store is required.
type Config struct {
	Store *blobstore.Store
	// Retention is how long a blob stays, at least, after its message is due.
	// It is rounded up to whole hours. The default is 14 days.
	Retention time.Duration
	// Serializer encodes what is sent. The default is codec.JSON.
	Serializer codec.Serializer
	// Accept lists what else can be decoded, besides Serializer, JSON and Raw.
	Accept []codec.Serializer
	// Compressor replaces the default: Snappy, or Zstd where only that keeps a
	// message inline.
	Compressor *codec.Compressor
	// Cipher encrypts bodies and blobs, and makes receivers refuse plaintext.
	Cipher codec.Cipher
	// AcceptPlaintext lets a receiver with a Cipher take unencrypted messages.
	AcceptPlaintext bool
	// MaxMemory is the largest message, without its streamed Blobs and after
	// decompression, that is sent or restored. The default is 1 GiB.
	MaxMemory int64
}

// DataBus fits and restores messages. It is safe for concurrent use.
type DataBus struct {
	config      Config
	serializers map[string]codec.Serializer
}

// New checks config and fills in its defaults.
func New(config Config) (*DataBus, error) {
	switch {
	case config.Store == nil:
		return nil, errors.New("a Store is required")
	case config.Retention < 0 || config.Retention > MaxRetention:
		return nil, fmt.Errorf("the Retention is %v, and must be between zero and a century", config.Retention)
	case config.MaxMemory < 0:
		return nil, errors.New("the MaxMemory is negative")
	}
	config.Retention = cmp.Or(config.Retention, DefaultRetention)
	config.MaxMemory = cmp.Or(config.MaxMemory, DefaultMaxMemory)
	if config.Serializer == nil {
		config.Serializer = codec.JSON
	}
	d := &DataBus{config: config, serializers: map[string]codec.Serializer{}}
	for _, s := range append([]codec.Serializer{codec.JSON, codec.Raw, config.Serializer}, config.Accept...) {
		d.serializers[s.ContentType()] = s
	}
	return d, nil
}

// Serializer returns the serializer for a content type. A type that it does
// not know, as other software may send, is taken for JSON.
func (d *DataBus) Serializer(contentType string) codec.Serializer {
	if s, ok := d.serializers[contentType]; ok {
		return s
	}
	return codec.JSON
}

func (d *DataBus) checkMemory(size int64) error {
	if size > d.config.MaxMemory {
		return fmt.Errorf("%w: the message takes %d bytes in memory, and MaxMemory is %d; send large data as a databus.Blob",
			ErrTooLarge, size, d.config.MaxMemory)
	}
	return nil
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrCorrupt, fmt.Errorf(format, args...))
}
