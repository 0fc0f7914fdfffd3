package encrypt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"math/bits"
	"slices"
	"sync"

	"github.com/tink-crypto/tink-go/v2/streamingaead/subtle"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/fault"
)

// A ciphertext is a header and then Tink's. The header has the magic, the
// version, log2 of the segment size, the key's ID, and a CRC-32 of those, which
// tells damage from a new key or version. Every version keeps its length, magic
// and CRC. It is authenticated as the start of the associated data.
const (
	magic      = "\xcbE"
	version    = 1
	versionAt  = len(magic)
	segmentAt  = versionAt + 1
	idAt       = segmentAt + 1
	crcAt      = idAt + idSize
	headerSize = crcAt + crc32.Size

	tinkHeaderSize = 1 + secretSize + subtle.AESGCMHKDFNoncePrefixSizeInBytes
	tinkOverhead   = tinkHeaderSize + subtle.AESGCMHKDFTagSizeInBytes
)

// Tink allocates a whole segment for each ciphertext, on both sides. So a short
// plaintext is held back, and gets the smallest segment that it fits.
const (
	minSegmentBits = 7
	maxSegmentBits = 18
	maxHeld        = 1<<(maxSegmentBits-1) - tinkOverhead
)

var held = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (k key) streaming(segmentBits byte) (*subtle.AESGCMHKDF, error) {
	return subtle.NewAESGCMHKDF(k.secret(), "SHA256", secretSize, 1<<segmentBits, 0)
}

// Encrypt implements [codec.Cipher].
func (k *Keyset) Encrypt(w io.Writer, associated []byte) (io.WriteCloser, error) {
	if k.empty() {
		return nil, errNoKeys
	}
	context := append(make([]byte, headerSize, headerSize+len(associated)), associated...)
	return &writer{key: k.primary, out: w, context: context, held: held.Get().(*bytes.Buffer)}, nil
}

type writer struct {
	key     key
	out     io.Writer
	context []byte         // room for the header, then the associated data
	held    *bytes.Buffer  // until the segment size is known
	sealer  io.WriteCloser // from then on
	err     error          // final, so that no nonce is used twice
}

func (w *writer) Write(p []byte) (n int, err error) {
	if w.held != nil {
		if w.held.Len()+len(p) <= maxHeld {
			return w.held.Write(p)
		}
		w.err = w.start(maxSegmentBits)
	}
	if w.err == nil {
		n, w.err = w.sealer.Write(p)
	}
	return n, w.err
}

func (w *writer) Close() error {
	if w.held != nil {
		w.err = w.start(max(minSegmentBits, bits.Len(uint(w.held.Len()+tinkOverhead-1))))
	}
	if w.err != nil {
		return w.err
	}
	w.err = fs.ErrClosed
	return w.sealer.Close()
}

// start writes the header, and encrypts what was held back.
func (w *writer) start(segmentBits int) error {
	plaintext := w.held
	w.held = nil
	defer held.Put(plaintext)
	defer plaintext.Reset()

	header := w.context[:headerSize]
	copy(header, magic)
	header[versionAt] = version
	header[segmentAt] = byte(segmentBits)
	copy(header[idAt:], w.key.id[:])
	binary.BigEndian.PutUint32(header[crcAt:], crc32.ChecksumIEEE(header[:crcAt]))
	aead, err := w.key.streaming(header[segmentAt])
	if err != nil {
		return err
	}
	if _, err := w.out.Write(header); err != nil {
		return err
	}
	w.sealer, err = aead.NewEncryptingWriter(w.out, w.context)
	if err != nil {
		return err
	}
	_, err = w.sealer.Write(plaintext.Bytes())
	return err
}

// Decrypt implements [codec.Cipher].
func (k *Keyset) Decrypt(r io.Reader, associated []byte) (io.Reader, error) {
	if k.empty() {
		return nil, fmt.Errorf("%w: %w", codec.ErrUnknownKey, errNoKeys)
	}
	// Tink's header too, as Tink would hide the kind of a failure to read it.
	headers := make([]byte, headerSize+tinkHeaderSize)
	if _, err := io.ReadFull(r, headers); err == io.EOF || err == io.ErrUnexpectedEOF { // a wrapped one is r's own failure
		return nil, errors.New("the ciphertext is cut short")
	} else if err != nil {
		return nil, err
	}
	header := headers[:headerSize]
	aead, err := k.opener(header)
	if err != nil {
		return nil, err
	}
	plaintext, err := aead.NewDecryptingReader(io.MultiReader(bytes.NewReader(headers[headerSize:]), r), slices.Concat(header, associated))
	if err != nil {
		return nil, err
	}
	return &reader{plaintext: plaintext}, nil
}

func (k *Keyset) opener(header []byte) (*subtle.AESGCMHKDF, error) {
	id, segmentBits := [idSize]byte(header[idAt:]), header[segmentAt]
	sound := string(header[:versionAt]) == magic && binary.BigEndian.Uint32(header[crcAt:]) == crc32.ChecksumIEEE(header[:crcAt])
	if sound && header[versionAt] > version {
		return nil, fmt.Errorf("ciphertext format %d: %w", header[versionAt], fault.ErrNewerFormat)
	}
	if !sound || header[versionAt] != version || segmentBits < minSegmentBits || segmentBits > maxSegmentBits {
		return nil, errors.New("it is not a ciphertext, or its header is damaged")
	}
	for _, each := range k.keys {
		if each.id == id {
			return each.streaming(segmentBits)
		}
	}
	return nil, fmt.Errorf("%w: its ID is %x", codec.ErrUnknownKey, id)
}

// reader makes an error final. After a last segment that is not authentic,
// Tink's own next Read would report a clean end.
type reader struct {
	plaintext io.Reader
	err       error
}

func (r *reader) Read(p []byte) (n int, err error) {
	if r.err == nil {
		n, r.err = r.plaintext.Read(p)
	}
	return n, r.err
}
