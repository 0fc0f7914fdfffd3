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

// Blinder is a [Cipher] that can hide a digest. The ID of a message that a
// handler sends is derived from its content, and without this would let anyone
// who reads the broker test a guess at that content.
type Blinder interface {
	// Blind returns a keyed digest of digest. It must be the same in every
	// process, and after a rotation.
	Blind(digest string) (string, error)
}
