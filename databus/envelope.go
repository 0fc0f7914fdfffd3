package databus

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/layout"
)

// Envelope is a message as a broker carries it. [DataBus.Restore] needs every
// field back as [DataBus.Fit] left it.
type Envelope struct {
	ID          string // at most 255 bytes; the broker's own for a foreign message, or empty
	Type        string // at most 255 bytes
	ContentType string // at most 255 bytes
	Headers     map[string]string
	Body        []byte
}

// Len adds up the lengths of the envelope's fields.
func (e *Envelope) Len() int {
	size := len(e.ID) + len(e.Type) + len(e.ContentType) + len(e.Body)
	for name, value := range e.Headers {
		size += len(name) + len(value)
	}
	return size
}

// FormatHeader says how the body was made. Without it, a body is plain.
const FormatHeader = "claimbus-format"

const (
	formatVersion = "1"
	maxLayers     = 12
)

// Layers that wrap a serialized body. A compression layer is named
// "<compressor>:<size before>".
const (
	layerClaims = "claims" // an array of the claims and the message
	layerSealed = "sealed" // encrypted
	layerStored = "stored" // one claim on the body, which is in the store
)

// format is the value of [FormatHeader].
type format struct {
	digest string   // of the body as it travels
	folder Folder   // of all the message's blobs
	size   int64    // of the message in memory, where layers hide it
	layers []string // innermost first
}

func (f format) with(layer string) format {
	f.layers = append(f.layers[:len(f.layers):len(f.layers)], layer)
	return f
}

func compressionLayer(c *codec.Compressor, size int) string {
	return c.Name() + ":" + strconv.Itoa(size)
}

func (f format) String() string {
	s := formatVersion + ";digest=" + f.digest
	if len(f.layers) > 0 {
		s += ";size=" + strconv.FormatInt(f.size, 10) + ";layers=" + strings.Join(f.layers, ",")
	}
	if !f.folder.IsZero() {
		s += ";folder=" + f.folder.String()
	}
	return s
}

// format returns the folder even with an error. That field keeps its meaning in
// every version, so that a message which cannot be read still holds its blobs.
func (e *Envelope) format() (f format, err error) {
	header, ok := e.Headers[FormatHeader]
	if !ok {
		return f, nil
	}
	version, fields, _ := strings.Cut(header, ";")
	for field := range strings.SplitSeq(fields, ";") {
		ok := true
		switch name, value, _ := strings.Cut(field, "="); name {
		case "digest":
			f.digest = value
		case "folder":
			f.folder, ok = layout.ParseFolder(value)
		case "size":
			size, err := strconv.ParseUint(value, 10, 62)
			f.size = int64(size)
			ok = err == nil
		case "layers":
			f.layers = strings.SplitN(value, ",", maxLayers+1)
			ok = len(f.layers) <= maxLayers
		}
		if !ok {
			err = corrupt("the %s header has a malformed field %.80q", FormatHeader, field)
		}
	}
	if version != formatVersion {
		if n, err := strconv.ParseUint(version, 10, 16); err == nil && n > 1 {
			return format{folder: f.folder}, fmt.Errorf("message format %d: %w", n, ErrNewerFormat)
		}
		err = corrupt("the %s header has no version", FormatHeader)
	} else if len(f.digest) != layout.DigestLength {
		err = corrupt("the %s header has no digest", FormatHeader)
	}
	if err != nil {
		return format{folder: f.folder}, err
	}
	return f, nil
}

// setBody gives e a body, and the header that describes it.
func (e *Envelope) setBody(body []byte, f format) {
	if e.Headers == nil {
		e.Headers = map[string]string{}
	}
	f.digest = Digest(body)
	e.Body = body
	e.Headers[FormatHeader] = f.String()
}

// Summary is what an envelope says of itself, with no store call.
type Summary struct {
	Folder     Folder // of its blobs; zero if it has none
	Size       int64  // in memory once restored, without streamed Blobs
	Compressed bool   // the body itself, inline
	Encrypted  bool
	// OnlyStored says that the body went to the store as it was, as a plain
	// one does in [DataBus.Shrink].
	OnlyStored bool
}

// Summary reads the envelope's format header. With an error, it is as complete
// as it can be.
func (e *Envelope) Summary() (Summary, error) {
	f, err := e.format()
	s := Summary{Folder: f.folder, Size: max(f.size, int64(len(e.Body)))}
	s.OnlyStored = len(f.layers) == 1 && f.layers[0] == layerStored
	for _, layer := range f.layers {
		s.Compressed = s.Compressed || strings.Contains(layer, ":")
		s.Encrypted = s.Encrypted || layer == layerSealed
	}
	return s, err
}
