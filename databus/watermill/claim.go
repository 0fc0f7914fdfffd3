package watermill

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// A claim is a payload that stands for another:
//
//	["claimbus-watermill/1", ID, FORMAT, BODY]
//
// These are the parts of a fitted envelope, with the body in base64. They are all in
// the payload, so that metadata which is copied from one message to another cannot
// change what either means. It is JSON, since some brokers take only that or only
// text, and an array, so that a reader without the decorator fails to decode it.
const (
	claimName    = "claimbus-watermill/"
	claimVersion = 1
	claimPrefix  = `["` + claimName
)

// ClaimKey is the metadata that a claim has until its payload is restored. By it a
// publisher tells a claim that is being passed on, as to a poison queue, from a
// payload that only looks like one.
const ClaimKey = "claimbus-claim"

func looksLikeClaim(payload []byte) bool { return bytes.HasPrefix(payload, []byte(claimPrefix)) }

// withClaim returns a copy of m that carries e in place of its payload.
func withClaim(m *message.Message, e *databus.Envelope) *message.Message {
	version := strconv.Itoa(claimVersion)
	claim := m.CopyWithContext()
	claim.Metadata.Set(ClaimKey, version)
	// Strings and bytes always encode.
	claim.Payload, _ = json.Marshal([]any{claimName + version, e.ID, e.Headers[databus.FormatHeader], e.Body})
	return claim
}

func parseClaim(payload []byte) (*databus.Envelope, error) {
	e := &databus.Envelope{ContentType: codec.Raw.ContentType()}
	var name, format string
	err := json.Unmarshal(payload, &[4]any{&name, &e.ID, &format, &e.Body})
	version, _ := strconv.Atoi(strings.TrimPrefix(name, claimName))
	switch {
	case version > claimVersion:
		return nil, fmt.Errorf("claim format %d: %w", version, databus.ErrNewerFormat)
	case err != nil:
		return nil, fmt.Errorf("%w: reading the claim: %w", databus.ErrCorrupt, err)
	case version != claimVersion:
		return nil, fmt.Errorf("%w: the claim has no version", databus.ErrCorrupt)
	}
	e.Headers = map[string]string{databus.FormatHeader: format}
	return e, nil
}
