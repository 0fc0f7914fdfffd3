package console

import (
	"bytes"
	"encoding/hex"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxShown    = 64 << 10 // of a payload, on a page
	maxHexShown = 2 << 10
	maxNesting  = 40 // of JSON that is indented
)

// preview is the start of a body, made readable.
type preview struct {
	Text     string
	Cut      bool
	Binary   bool // Text is a hex dump
	Indented bool
}

func previewOf(body []byte, limit int) preview {
	if !utf8.Valid(body) || bytes.IndexByte(body, 0) >= 0 {
		return preview{Text: hex.Dump(body[:min(len(body), maxHexShown)]), Cut: len(body) > maxHexShown, Binary: true}
	}
	text, indented := indentJSON(body, limit)
	if !indented {
		text = string(body[:min(len(body), limit+1)])
	}
	return preview{Text: clip(limit, text), Cut: len(text) > limit, Indented: indented}
}

// indentJSON changes nothing but white space. It stops soon after limit bytes.
func indentJSON(body []byte, limit int) (string, bool) {
	if !jsontext.Value(body).IsValid() {
		return "", false
	}
	var out strings.Builder
	dec := jsontext.NewDecoder(bytes.NewBuffer(body))
	enc := jsontext.NewEncoder(&out, jsontext.WithIndent("  "), jsontext.PreserveRawStrings(true))
	for out.Len() <= limit {
		token, err := dec.ReadToken()
		if err != nil || dec.StackDepth() > maxNesting || enc.WriteToken(token) != nil {
			return "", false
		}
		if dec.StackDepth() == 0 {
			return strings.TrimSuffix(out.String(), "\n"), true
		}
	}
	return out.String(), true
}
