// Package pack is the format in which several messages travel as one.
//
// [Make] puts envelopes into a pack, and [Open] gives them back unchanged. Package
// send decides what shares a pack, and package consume runs its members. The
// format is described in docs/wire-format.md.
//
// These must stay true:
//
//   - A release that knows no packs takes one for a newer format, and keeps it.
//   - Opening a pack takes memory in proportion to [MaxBytes], whatever it claims.
//   - A pack opens whole, or not at all.
package pack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// ContentType marks a pack. Its type is that of a batch, because the first release
// drops an event of any other unknown type before it looks at the format.
const ContentType = "application/vnd.claimbus.pack"

// Limits of one pack.
const (
	MaxMembers = 256
	MaxBytes   = 256 << 10 // of its members before compression, by [Size]
)

const (
	messageFormat = "2" // in databus.FormatHeader
	version       = 1

	// The body starts with its version, the count and the size of its members,
	// and the length of its compressor's name.
	countAt, sizeAt, nameLengthAt, nameAt = 1, 3, 7, 8

	lengthSize = 4
	digestSize = 16

	// Overhead is the most by which a pack's body is larger than its members.
	Overhead = nameAt + digestSize

	// compressFrom is the size below which compressing saves no packet and no fee.
	compressFrom = 1 << 10
)

// Size is how much of a pack a message takes before compression.
func Size(e *transport.Envelope) int { return lengthSize + transport.FrameSize(e) }

// Is reports whether an envelope claims to be a pack.
func Is(e *transport.Envelope) bool { return e.Type == wire.BatchType && e.ContentType == ContentType }

// Count is how many members a pack claims to have, within the limits.
func Count(e *transport.Envelope) int {
	if len(e.Body) < Overhead {
		return 1
	}
	return min(max(int(binary.BigEndian.Uint16(e.Body[countAt:])), 1), MaxMembers)
}

// Empty returns a pack with no body yet, for members like first.
func Empty(first *transport.Envelope) transport.Envelope {
	headers := wire.State{Sent: wire.Read(first.Headers).Sent}.Apply(nil)
	headers[databus.FormatHeader] = messageFormat
	if group := first.Headers[transport.GroupHeader]; group != "" {
		headers[transport.GroupHeader] = group
	}
	return transport.Envelope{ID: databus.NewID(), Type: wire.BatchType, ContentType: ContentType, Headers: headers}
}

var scratch = sync.Pool{New: func() any { return new([]byte) }}

// Make returns a pack of members that are within the limits, and all of one group
// or of none. It compresses them if that saves an eighth.
func Make(members []*transport.Envelope, compressor *codec.Compressor) transport.Envelope {
	space := scratch.Get().(*[]byte)
	defer scratch.Put(space)
	frames := (*space)[:0]
	for _, member := range members {
		frames = binary.BigEndian.AppendUint32(frames, uint32(transport.FrameSize(member)))
		frames = transport.AppendFrame(frames, member)
	}
	size := len(frames)
	*space = append(frames, make([]byte, size)...) // the second half takes the compressed form

	payload, name := frames, ""
	if size >= compressFrom {
		compressed := (*space)[size:]
		if n, fits := compressor.CompressInto(compressed[:size-size/8], frames); fits {
			payload = compressed[:n]
			name = compressor.Name()
		}
	}

	body := append(make([]byte, 0, Overhead+len(name)+len(payload)), version)
	body = binary.BigEndian.AppendUint16(body, uint16(len(members)))
	body = binary.BigEndian.AppendUint32(body, uint32(size))
	body = append(body, byte(len(name)))
	body = append(body, name...)
	body = append(body, payload...)
	digest := xxh3.Hash128(body).Bytes()

	e := Empty(members[0])
	e.Body = append(body, digest[:]...)
	return e
}

// Open returns a pack's members, whose bodies may share its memory. An error
// matches [databus.ErrNewerFormat] or [databus.ErrCorrupt].
func Open(e *transport.Envelope) ([]transport.Envelope, error) {
	members, err := open(e.Body)
	switch {
	case err == nil:
		return members, nil
	case errors.Is(err, databus.ErrNewerFormat):
		return nil, fmt.Errorf("a pack of messages cannot be opened: %w", err)
	}
	return nil, fmt.Errorf("%w: a pack of messages cannot be opened: %w", databus.ErrCorrupt, err)
}

func open(body []byte) ([]transport.Envelope, error) {
	if len(body) < Overhead {
		return nil, errors.New("it is cut short")
	}
	body, digest := body[:len(body)-digestSize], body[len(body)-digestSize:]
	// First, so that damage to the version is not taken for a newer one.
	if sum := xxh3.Hash128(body).Bytes(); !bytes.Equal(sum[:], digest) {
		return nil, errors.New("its digest is not that of what was sent")
	}
	count, size := int(binary.BigEndian.Uint16(body[countAt:])), binary.BigEndian.Uint32(body[sizeAt:])
	payloadAt := nameAt + int(body[nameLengthAt])
	switch {
	case body[0] > version:
		return nil, fmt.Errorf("pack version %d: %w", body[0], databus.ErrNewerFormat)
	case body[0] == 0:
		return nil, errors.New("there is no pack version 0")
	case count == 0 || count > MaxMembers:
		return nil, fmt.Errorf("it claims %d messages, and a pack has 1 to %d", count, MaxMembers)
	case size > MaxBytes:
		return nil, fmt.Errorf("it claims %d bytes, and a pack has at most %d", size, MaxBytes)
	case payloadAt > len(body):
		return nil, errors.New("it is cut short")
	}
	frames, err := decompress(string(body[nameAt:payloadAt]), body[payloadAt:], int(size))
	if err != nil {
		return nil, err
	}
	return split(frames, count)
}

func decompress(name string, payload []byte, size int) ([]byte, error) {
	if name == "" {
		if len(payload) != size {
			return nil, fmt.Errorf("it claims %d bytes, and has %d", size, len(payload))
		}
		return payload, nil
	}
	compressor := codec.CompressorNamed(name)
	if compressor == nil {
		return nil, fmt.Errorf("its compression %.20q is unknown", name)
	}
	return compressor.Decompress(payload, size)
}

func split(frames []byte, count int) ([]transport.Envelope, error) {
	members := make([]transport.Envelope, count)
	for i := range members {
		if len(frames) < lengthSize || uint64(binary.BigEndian.Uint32(frames)) > uint64(len(frames)-lengthSize) {
			return nil, fmt.Errorf("message %d of %d is cut short", i+1, count)
		}
		end := lengthSize + int(binary.BigEndian.Uint32(frames))
		member, framed, err := transport.Unframe(frames[lengthSize:end])
		switch {
		case err != nil:
			return nil, fmt.Errorf("message %d of %d: %w", i+1, count, err)
		case !framed:
			return nil, fmt.Errorf("message %d of %d is not a frame", i+1, count)
		case Is(&member):
			return nil, fmt.Errorf("message %d of %d is itself a pack", i+1, count)
		}
		members[i] = member
		frames = frames[end:]
	}
	if len(frames) > 0 {
		return nil, fmt.Errorf("%d bytes follow its last message", len(frames))
	}
	return members, nil
}
