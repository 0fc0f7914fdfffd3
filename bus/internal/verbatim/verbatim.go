// Package verbatim sends a body that a person wrote, with no Go type behind it.
// JSON is checked first, so that a slip is an error for its author and not a dead
// letter, and otherwise arrives byte for byte.
package verbatim

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/jsonopt"
)

// Serializer is codec.Raw under another content type.
type Serializer string

// ContentType implements codec.Serializer.
func (s Serializer) ContentType() string { return string(s) }

// Marshal implements codec.Serializer.
func (Serializer) Marshal(v any) ([]byte, error) { return codec.Raw.Marshal(v) }

// Unmarshal implements codec.Serializer.
func (Serializer) Unmarshal(data []byte, v any) error { return codec.Raw.Unmarshal(data, v) }

// IsJSON reports whether a content type is JSON, or a format that is built on it.
func IsJSON(contentType string) bool {
	media, _, _ := mime.ParseMediaType(contentType)
	return media == codec.JSON.ContentType() || strings.HasSuffix(media, "+json")
}

// Check returns the body to send. JSON must be one valid value in UTF-8, and
// loses a byte order mark.
func Check(contentType string, body []byte) ([]byte, error) {
	if !IsJSON(contentType) {
		return body, nil
	}
	if bytes.HasPrefix(body, []byte("\xff\xfe")) || bytes.HasPrefix(body, []byte("\xfe\xff")) {
		return nil, errors.New("the body is UTF-16, and JSON must be saved as UTF-8")
	}
	body = jsonopt.TrimBOM(body)
	if len(bytes.TrimSpace(body)) == 0 {
		return nil, errors.New("the body is empty, and must be JSON")
	}
	copied := jsontext.Value(body).Clone()
	err := copied.Compact(jsontext.AllowDuplicateNames(false), jsontext.AllowInvalidUTF8(false))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		line := 1 + bytes.Count(body[:min(syntax.ByteOffset, int64(len(body)))], []byte("\n"))
		return nil, fmt.Errorf("the body is not valid JSON, on line %d: %w", line, syntax.Err)
	}
	return body, err
}
