package codec

import (
	"errors"
	"io"
)

// ErrUnknownKey means that data was encrypted with a key that this process
// does not have. The data may be sound, so a bus waits for the key.
var ErrUnknownKey = errors.New("encrypted with a key that is not deployed here")

// Cipher is streaming authenticated encryption; package encrypt has one. The
// associated data names where the ciphertext belongs, so that one cannot be
// swapped for another. It must be safe for concurrent use.
type Cipher interface {
	// Encrypt returns a writer whose Close ends the ciphertext, leaving w open.
	Encrypt(w io.Writer, associated []byte) (io.WriteCloser, error)
	// Decrypt returns a reader that yields only authentic bytes, and io.EOF
	// only at the true end. Decrypt itself reports [ErrUnknownKey].
	Decrypt(r io.Reader, associated []byte) (io.Reader, error)
}
