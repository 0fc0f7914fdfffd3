package databus

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/claimbus/claimbus/codec"
)

// bodyContext binds an encrypted body to its message, and to the layers that
// say how to read it.
func bodyContext(e *Envelope, inner []string) []byte {
	return fmt.Appendf(nil, "%d:%s%d:%s%d:%s%s", len(e.ID), e.ID, len(e.Type), e.Type,
		len(e.ContentType), e.ContentType, strings.Join(inner, ","))
}

// sealOverhead is more than encryption adds to size bytes.
func sealOverhead(size int64) int64 { return size/1024 + 128 }

func seal(cipher codec.Cipher, e *Envelope, body []byte, inner []string) ([]byte, error) {
	sealed := bytes.NewBuffer(make([]byte, 0, int64(len(body))+sealOverhead(int64(len(body)))))
	w, err := cipher.Encrypt(sealed, bodyContext(e, inner))
	if err == nil {
		_, err = w.Write(body)
		err = errors.Join(err, w.Close())
	}
	if err != nil {
		return nil, fmt.Errorf("encrypting: %w", err)
	}
	return sealed.Bytes(), nil
}

func unseal(cipher codec.Cipher, e *Envelope, sealed []byte, inner []string) ([]byte, error) {
	if cipher == nil {
		return nil, fmt.Errorf("no Cipher is set: %w", codec.ErrUnknownKey)
	}
	body := bytes.NewBuffer(make([]byte, 0, len(sealed)+bytes.MinRead))
	r, err := cipher.Decrypt(bytes.NewReader(sealed), bodyContext(e, inner))
	if err == nil {
		_, err = io.Copy(body, r)
	}
	if err != nil && !errors.Is(err, codec.ErrUnknownKey) && !errors.Is(err, ErrNewerFormat) {
		return nil, corrupt("decrypting the body: %s", err.Error())
	}
	return body.Bytes(), err
}

// blind keeps a digest that goes into an ID from giving the content away.
func (d *DataBus) blind(digest string) (string, error) {
	if blinder, ok := d.config.Cipher.(codec.Blinder); ok {
		return blinder.Blind(digest)
	}
	return digest, nil
}
