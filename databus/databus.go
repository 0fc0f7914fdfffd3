// Package databus is the claim check. [DataBus.Fit] makes a value fit a size
// limit, by compressing it or by moving parts of it to a blob store, and
// [DataBus.Restore] gets it back. Package bus uses it; it also works alone,
// with any broker client.
//
// # Fitting
//
// The value is serialized first. With JSON, its long strings, byte slices and
// Blobs are left out of the text, and become claims. Fit then takes the first
// step that is enough: the plain body; the body compressed; the largest claims
// moved to the store; the whole body moved. Each thing that is done to the body
// is a layer, and [FormatHeader] lists them.
//
// # Restoring
//
// [DataBus.Fetch] undoes the layers, last first, and fetches the strings and byte
// slices that were moved. [Message.Decode] hands each to its field. A [Blob] is
// fetched when it is opened. All that comes from the store is checked against
// its digest.
//
// # Memory
//
// Both sides tell a [Reserve] what the message is about to take, before they
// allocate it. docs/scale.md has the amounts, and docs/wire-format.md the format.
package databus

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus/internal/jsondoc"
	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/jsontype"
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

// largestSize is as good as no limit. A larger setting counts as this one, so
// that no sum of sizes overflows.
const largestSize = min(1<<40, math.MaxInt/4)

// Kinds of failure, to match with errors.Is.
var (
	// ErrCorrupt means that an envelope or a blob is cut, altered or forged.
	ErrCorrupt = jsondoc.ErrCorrupt
	// ErrTooLarge means that a message is past a stated limit.
	ErrTooLarge = fault.ErrTooLarge
	// ErrNewerFormat means that the data needs a later release. It is untouched.
	ErrNewerFormat = fault.ErrNewerFormat
	// ErrWrongType means that a message is a JSON object with members, and the
	// struct that it was to be decoded into has none of them.
	ErrWrongType = jsontype.ErrWrongType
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
	case config.MaxMemory < 0:
		return nil, errors.New("the MaxMemory is negative")
	case slices.Contains(config.Accept, nil):
		return nil, errors.New("a serializer in Accept is nil")
	}
	if err := checkRetention(config.Retention); err != nil {
		return nil, err
	}
	config.Retention = cmp.Or(config.Retention, DefaultRetention)
	config.MaxMemory = min(cmp.Or(config.MaxMemory, DefaultMaxMemory), largestSize)
	if config.Serializer == nil {
		config.Serializer = codec.JSON
	}
	d := &DataBus{config: config, serializers: map[string]codec.Serializer{}}
	for _, s := range append([]codec.Serializer{codec.JSON, codec.Raw, config.Serializer}, config.Accept...) {
		d.serializers[s.ContentType()] = s
	}
	for _, s := range append([]codec.Serializer{config.Serializer}, config.Accept...) {
		if name := mediaType(s.ContentType()); d.serializers[name] == nil {
			d.serializers[name] = s
		}
	}
	return d, nil
}

func checkRetention(retention time.Duration) error {
	if retention < 0 || retention > MaxRetention {
		return fmt.Errorf("the Retention is %v, and must be between zero and a century", retention)
	}
	return nil
}

// Config returns the settings, with their defaults filled in.
func (d *DataBus) Config() Config { return d.config }

// Serializer returns the serializer for a content type, whatever its letter case
// and parameters. A type that it does not know, as other software may send, is
// taken for JSON.
func (d *DataBus) Serializer(contentType string) codec.Serializer {
	if s, ok := d.serializers[contentType]; ok {
		return s
	}
	if s, ok := d.serializers[mediaType(contentType)]; ok {
		return s
	}
	return codec.JSON
}

func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// checkMemory checks the size of a message itself.
func (d *DataBus) checkMemory(size int64) error {
	if size > d.config.MaxMemory {
		return d.tooLarge(fmt.Sprint(size, " bytes"))
	}
	return nil
}

// checkClaims checks the size of a message together with its claims.
func (d *DataBus) checkClaims(size int64) error {
	if size/2 > d.config.MaxMemory {
		return d.tooLarge(fmt.Sprint(size, " bytes with its claims"))
	}
	return nil
}

// checkLayer also allows for what encryption adds to the largest claims.
func (d *DataBus) checkLayer(size int64) error { return d.checkClaims(size - sealOverhead(size)) }

func (d *DataBus) tooLarge(takes string) error {
	return fmt.Errorf("%w: in memory the message takes %s, and MaxMemory is %d; send large data as a databus.Blob",
		ErrTooLarge, takes, d.config.MaxMemory)
}

// catchPanic turns a panic in a user's code into an error. Defer it.
func catchPanic(what string, err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%s panicked: %v", what, cause)
	}
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrCorrupt, fmt.Errorf(format, args...))
}
