package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"github.com/claimbus/claimbus/databus"
)

// Form is a way in which a message meets the size limit.
type Form string

const (
	small      Form = "small"      // fits as it is
	compressed Form = "compressed" // fits once compressed
	property   Form = "property"   // one property moves to the store
	stream     Form = "stream"     // has a Blob
	wholeBody  Form = "whole-body" // has no large property, so all of it moves
)

var forms = []Form{small, compressed, property, stream, wholeBody}

// Fate is what a handler that is not mended does with a message.
type Fate string

const (
	succeeds Fate = "succeeds"
	retried  Fate = "retried"
	dies     Fate = "dies"
)

// Parcel is the application's only message.
type Parcel struct {
	Name    string
	Fate    Fate
	Text    string
	Bytes   []byte
	Numbers []uint32
	Blob    databus.Blob
}

// newParcel makes the same content for the same name.
func newParcel(name string, form Form, fate Fate) Parcel {
	noise := rand.NewChaCha8(sha256.Sum256([]byte(name)))
	content := make([]byte, 20<<10)
	_, _ = noise.Read(content)
	p := Parcel{Name: name, Fate: fate}
	switch form {
	case small:
		p.Text = "<é\n" + name
	case compressed:
		p.Text = strings.Repeat(name, 400)
	case property:
		p.Bytes = content
	case stream:
		p.Blob = databus.FromReader(bytes.NewReader(content))
	case wholeBody:
		for range 2000 {
			p.Numbers = append(p.Numbers, uint32(noise.Uint64()))
		}
	}
	return p
}

// digest reads all of the parcel, with its Blob.
func (p Parcel) digest(ctx context.Context) (string, error) {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q %x %v", p.Name, p.Fate, p.Text, p.Bytes, p.Numbers)
	blob, err := p.Blob.Open(ctx)
	if err != nil {
		return "", err
	}
	defer blob.Close()
	_, err = io.Copy(sum, blob)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}
