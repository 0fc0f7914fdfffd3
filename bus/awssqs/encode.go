package awssqs

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// The attributes of a message. docs/drivers/awssqs.md describes the layout.
const (
	layoutAttribute      = "claimbus"
	idAttribute          = "claimbus-id"
	typeAttribute        = "claimbus-type"
	contentTypeAttribute = "claimbus-content-type"

	layoutVersion = 1
	// fixedOverhead covers the names and types of those attributes, and the
	// layout's own words.
	fixedOverhead = 160
)

// wireMessage is a message as SQS and SNS take it.
type wireMessage struct {
	body       string
	attributes map[string]string
}

// Size implements [transport.Transport]. Every header counts as if it were
// framed, so that one more never costs more than its own size, whichever it
// pushes out of the ten attributes.
func (t *Transport) Size(to transport.Address, e *transport.Envelope) int {
	if len(t.foreign) > 0 {
		if route, err := t.Route(to); err == nil && route.Foreign && !onlyForClaimbus(e) {
			return headerSize(e) + maxPointerSize
		}
	}
	return inlineSize(e)
}

func inlineSize(e *transport.Envelope) int {
	if isText(e.Body) {
		return headerSize(e) + len(e.Body)
	}
	return headerSize(e) + transport.FrameTextSize(&transport.Envelope{Body: e.Body})
}

func headerSize(e *transport.Envelope) int {
	bare := *e
	bare.Body = nil
	return fixedOverhead + transport.FrameTextSize(&bare)
}

// encode writes as much of e as it can in the service's own terms, and frames
// the rest. due is zero unless the receiver must hold the message back. foreign
// says that the reader sees attributes only.
func encode(e *transport.Envelope, due time.Time, foreign bool) wireMessage {
	m := wireMessage{attributes: make(map[string]string, maxAttributes)}
	layout := "v=" + strconv.Itoa(layoutVersion)
	if isText(e.Body) {
		m.body = string(e.Body)
	} else {
		m.body = transport.FrameText(&transport.Envelope{Body: e.Body})
		layout += " body=framed"
	}
	if !due.IsZero() {
		layout += fmt.Sprint(" due=", due.UnixMilli())
	}

	place := func(name, value string) (placed bool) {
		if len(m.attributes) == maxAttributes-1 || !isAttributeValue(value) { // the last is the layout's
			return false
		}
		m.attributes[name] = value
		return true
	}
	rest := transport.Envelope{Headers: map[string]string{}}
	_, isPointer := parsePointer(e)
	placeHeaders := func(names []string) {
		for _, name := range names {
			// The Extended Client takes any message with its attribute for a pointer.
			misleading := !isPointer && slices.Contains(sizeAttributes, name)
			if misleading || !isAttributeName(name) || !place(name, e.Headers[name]) {
				rest.Headers[name] = e.Headers[name]
			}
		}
	}
	names := slices.SortedFunc(maps.Keys(e.Headers), byNeedOfAttribute)
	ahead := 0 // how many headers go before the ID
	for foreign && ahead < len(names) && !wire.Reserved(names[ahead]) {
		ahead++
	}
	if !place(typeAttribute, e.Type) {
		rest.Type = e.Type
	}
	placeHeaders(names[:ahead])
	if !place(idAttribute, e.ID) {
		rest.ID = e.ID
	}
	if !place(contentTypeAttribute, e.ContentType) {
		rest.ContentType = e.ContentType
	}
	placeHeaders(names[ahead:])
	if rest.ID+rest.Type+rest.ContentType != "" || len(rest.Headers) > 0 {
		layout += " rest=" + transport.FrameText(&rest)
	}
	m.attributes[layoutAttribute] = layout
	return m
}

// byNeedOfAttribute puts first the headers that other software looks for, and
// last those that only claimbus reads.
func byNeedOfAttribute(a, b string) int {
	rank := func(name string) int {
		switch {
		case slices.Contains(sizeAttributes, name):
			return 0
		case name == transport.CorrelationHeader, name == transport.ReplyToHeader:
			return 2
		case wire.Reserved(name):
			return 3
		}
		return 1
	}
	return cmp.Or(rank(a)-rank(b), cmp.Compare(a, b))
}

func dataType(name, value string) string {
	if slices.Contains(sizeAttributes, name) {
		if n, err := strconv.ParseInt(value, 10, 64); err == nil && strconv.FormatInt(n, 10) == value {
			return "Number"
		}
	}
	return "String"
}

// isText reports whether SQS takes b: it is not empty, and XML allows all of it.
func isText(b []byte) bool {
	for i := 0; i < len(b); {
		if len(b)-i >= 8 && printable(binary.LittleEndian.Uint64(b[i:])) {
			i += 8
			continue
		}
		if c := b[i]; c < utf8.RuneSelf {
			if c < ' ' && c != '\t' && c != '\n' && c != '\r' {
				return false
			}
			i++
			continue
		}
		r, size := utf8.DecodeRune(b[i:])
		if size == 1 || r == 0xFFFE || r == 0xFFFF {
			return false
		}
		i += size
	}
	return len(b) > 0
}

// printable reports whether eight bytes are all ASCII, from the space upwards.
func printable(word uint64) bool {
	const each = 0x0101010101010101
	return (word|(word-each*' '))&(each*utf8.RuneSelf) == 0
}

func isAttributeValue(value string) bool {
	return isText([]byte(value)) && strings.TrimSpace(value) == value
}

func isAttributeName(name string) bool {
	switch name {
	case "", layoutAttribute, idAttribute, typeAttribute, contentTypeAttribute:
		return false
	}
	prefix, _, _ := strings.Cut(name, ".")
	return len(name) <= 256 && !strings.EqualFold(prefix, "aws") && !strings.EqualFold(prefix, "amazon") &&
		name[0] != '.' && name[len(name)-1] != '.' && !strings.Contains(name, "..") &&
		!strings.ContainsFunc(name, func(r rune) bool {
			return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_' && r != '.'
		})
}
