// Package jsonopt is the one JSON dialect of message bodies.
package jsonopt

import (
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// Options follow encoding/json, except that text which is not UTF-8 is refused
// instead of altered, and nothing is escaped for HTML.
var Options = json.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	jsontext.AllowInvalidUTF8(false),
	jsontext.EscapeForHTML(false),
	jsontext.EscapeForJS(false),
)
