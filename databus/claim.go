package databus

import (
	"bytes"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/jsonopt"
)

// Claim stands for a property that is not in the message's JSON.
type Claim struct {
	Path string `json:"path"` // the property's JSON Pointer
	Kind Kind   `json:"kind"`
	Size int64  `json:"size"` // before compression
	// The rest is for a claim in the store. One with no Part is attached: its
	// bytes follow the JSON.
	Digest   string `json:"digest,omitempty"`
	Part     string `json:"part,omitempty"`
	Encoding string `json:"encoding,omitempty"` // the compressor's name
}

// Kind is what a claim's bytes are.
type Kind string

// The kinds of claim.
const (
	KindText   Kind = "text"   // a string
	KindBytes  Kind = "bytes"  // a []byte
	KindStream Kind = "stream" // a Blob, fetched only if it is opened
	KindBody   Kind = "body"   // the whole body
)

func (c Claim) stored() bool { return c.Part != "" }

// key never leaves the prefix of its message, once check has passed.
func (c Claim) key(folder Folder, id string) string {
	key := folder.Dir() + "/" + MessageUUID(id).String() + "." + c.Part
	if c.Encoding != "" {
		key += "." + c.Encoding
	}
	return key
}

func (c Claim) check() error {
	switch {
	case c.Kind != KindText && c.Kind != KindBytes && c.Kind != KindStream && c.Kind != KindBody:
		return corrupt("a claim has the unknown kind %.40q", c.Kind)
	case c.Size < 0:
		return corrupt("a claim has a negative size")
	case c.stored() && (!isDigest(c.Part) || !isDigest(c.Digest)):
		return corrupt("a claim has a malformed part or digest")
	case c.Encoding != "" && codec.CompressorNamed(c.Encoding) == nil:
		return corrupt("a claim has the unknown encoding %.40q", c.Encoding)
	}
	return nil
}

// An array, so that a reader which expects the message fails loudly instead of
// seeing empty properties.
const claimsPrefix = `["claimbus/1",`

// encodeClaims returns ["claimbus/1", claims, message], then each attachment.
func encodeClaims(claims []Claim, message []byte, attached [][]byte) ([]byte, error) {
	list, err := json.Marshal(claims)
	if err != nil {
		return nil, err
	}
	sections := append([][]byte{[]byte(claimsPrefix), list, []byte(","), message, []byte("]")}, attached...)
	return bytes.Join(sections, nil), nil
}

// maxEntries is above any number of claims that Fit makes: those in the store,
// and attachments of the smallest size that fill the largest useful message.
const maxEntries = MaxClaims + maxPieces

// decodeClaims undoes encodeClaims. The results share body's memory.
func decodeClaims(body []byte) (claims []Claim, message, attached []byte, err error) {
	if !bytes.HasPrefix(body, []byte(claimsPrefix+"[")) {
		return nil, nil, nil, corrupt("the body does not start with its claims")
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(body), jsonopt.Options)
	for range 3 { // the prefix just seen
		_, _ = dec.ReadToken()
	}
	for dec.PeekKind() == '{' {
		var c Claim
		if len(claims) == maxEntries {
			return nil, nil, nil, corrupt("the body has more than %d claims", maxEntries)
		}
		if err := json.UnmarshalDecode(dec, &c); err != nil {
			return nil, nil, nil, corrupt("reading a claim: %w", err)
		}
		if err := c.check(); err != nil {
			return nil, nil, nil, err
		}
		claims = append(claims, c)
	}
	if message, err = readLastElement(dec, body); err != nil {
		return nil, nil, nil, corrupt("reading the message after its claims: %w", err)
	}
	return claims, message, body[dec.InputOffset():], nil
}

// readLastElement reads the end of the claims, the message, and the end of the
// outer array.
func readLastElement(dec *jsontext.Decoder, body []byte) ([]byte, error) {
	closeArray := func() error {
		token, err := dec.ReadToken()
		if err == nil && token.Kind() != ']' {
			err = io.ErrUnexpectedEOF
		}
		return err
	}
	if err := closeArray(); err != nil {
		return nil, err
	}
	message, err := readValue(dec, body)
	if err != nil {
		return nil, err
	}
	return message, closeArray()
}

// readValue returns the next value as a slice of input, which dec is reading,
// so that it outlives the decoder's next call.
func readValue(dec *jsontext.Decoder, input []byte) ([]byte, error) {
	value, err := dec.ReadValue()
	end := int(dec.InputOffset())
	return input[end-len(value) : end : end], err
}
