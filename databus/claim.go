package databus

import (
	"bytes"
	"context"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus/internal/jsondoc"
	"github.com/claimbus/claimbus/databus/internal/memory"
	"github.com/claimbus/claimbus/internal/jsonopt"
	"github.com/claimbus/claimbus/internal/layout"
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
	// Nonce makes two messages that send the same [Upload] differ in their bodies, so
	// that each has a counter and a dead letter of its own. A receiver ignores it.
	Nonce string `json:"nonce,omitempty"`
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
	case c.stored() && (!layout.IsDigest(c.Part) || !layout.IsDigest(c.Digest)):
		return corrupt("a claim has a malformed part or digest")
	case c.Encoding != "" && codec.CompressorNamed(c.Encoding) == nil:
		return corrupt("a claim has the unknown encoding %.40q", c.Encoding)
	}
	return nil
}

// An array, so that a reader which expects the message fails loudly instead of
// seeing empty properties.
const claimsPrefix = `["claimbus/1",`

// claimsBody is a body in sections: ["claimbus/1", claims, message], then each
// attachment.
type claimsBody [][]byte

func newClaimsBody(claims []Claim, message []byte, attached [][]byte) (claimsBody, error) {
	list, err := json.Marshal(claims)
	if err != nil {
		return nil, err
	}
	return append(claimsBody{[]byte(claimsPrefix), list, []byte(","), message, []byte("]")}, attached...), nil
}

func (b claimsBody) size() (size int64) {
	for _, section := range b {
		size += int64(len(section))
	}
	return size
}

func (b claimsBody) bytes() []byte { return bytes.Join(b, nil) }

// decodeClaims reads a claimsBody. The results share body's memory.
func decodeClaims(ctx context.Context, account *memory.Account, body []byte) (claims []Claim, message, attached []byte, err error) {
	rest, ok := bytes.CutPrefix(body, []byte(claimsPrefix))
	if !ok || !bytes.HasPrefix(rest, []byte("[")) {
		return nil, nil, nil, corrupt("the body does not start with its claims")
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(rest), jsonopt.Options)
	_, _ = dec.ReadToken() // the bracket just seen
	for dec.PeekKind() == '{' {
		if len(claims) == jsondoc.MaxValues {
			return nil, nil, nil, corrupt("the body has more than %d claims", jsondoc.MaxValues)
		}
		c, err := decodeClaim(ctx, account, dec)
		if err != nil {
			return nil, nil, nil, err
		}
		claims = append(claims, c)
	}
	if token, err := dec.ReadToken(); err != nil || token.Kind() != ']' {
		return nil, nil, nil, corrupt("the list of claims is malformed")
	}
	message, attached, err = cutMessage(rest[dec.InputOffset():])
	return claims, message, attached, err
}

func decodeClaim(ctx context.Context, account *memory.Account, dec *jsontext.Decoder) (c Claim, err error) {
	text, err := dec.ReadValue()
	if err != nil {
		return c, corrupt("reading a claim: %w", err)
	}
	if err := account.Take(ctx, jsondoc.ValueOverhead+int64(len(text))); err != nil {
		return c, err
	}
	if err := json.Unmarshal(text, &c); err != nil {
		return c, corrupt("reading a claim: %w", err)
	}
	return c, c.check()
}

// cutMessage splits what follows the claims. The message gets a decoder of its
// own, so that the array around it does not count towards its depth.
func cutMessage(rest []byte) (message, attached []byte, err error) {
	const whitespace = " \t\r\n"
	rest, hasComma := bytes.CutPrefix(bytes.TrimLeft(rest, whitespace), []byte(","))
	dec := jsontext.NewDecoder(bytes.NewBuffer(rest), jsonopt.Options)
	message, err = jsondoc.ReadValue(dec, rest)
	if err != nil {
		return nil, nil, corrupt("reading the message after its claims: %w", err)
	}
	attached, hasEnd := bytes.CutPrefix(bytes.TrimLeft(rest[dec.InputOffset():], whitespace), []byte("]"))
	if !hasComma || !hasEnd {
		return nil, nil, corrupt("the array around the claims and the message is malformed")
	}
	return message, attached, nil
}
