package masstransit

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"reflect"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/bus/internal/foreign"
)

// The members of a MessageData property. A small value is inline, as text or as
// base64, and may have an address as well. A large one has only the address, so
// nothing but the handler's type says whether it is text, bytes or an object.
const (
	addressMember = "data-ref"
	textMember    = "text"
	bytesMember   = "data"
)

// messageData fills in the MessageData properties of one message.
type messageData struct {
	resolver Resolver
	blobs    foreign.Blobs
}

// fill returns the JSON that gives a value of type t the content of a
// MessageData property, or nil if object is not one.
func (d *messageData) fill(ctx context.Context, object foreign.Object, t reflect.Type) (jsontext.Value, error) {
	if !isMessageData(object, t) {
		return nil, nil
	}
	if t == nil {
		return d.inline(ctx, object)
	}
	content, hasValue, err := d.content(ctx, object)
	switch {
	case err != nil:
		return nil, err
	case !hasValue:
		return jsontext.Value("null"), nil
	case foreign.HoldsContent(t):
		return foreign.AppendContent(nil, content, t)
	}
	content = foreign.TrimBOM(content)
	if !foreign.IsJSON(content) {
		return nil, fmt.Errorf("its MessageData is not JSON, which %v needs; a string or a []byte takes any", t)
	}
	return content, nil
}

// isMessageData tells a MessageData property from an object of the sender's own
// whose members have the same names. MassTransit may leave out those that are null.
func isMessageData(object foreign.Object, t reflect.Type) bool {
	if !object.Only(addressMember, textMember, bytesMember) {
		return false
	}
	for _, m := range object {
		if kind := m.Value.Kind(); kind != '"' && kind != 'n' {
			return false
		}
	}
	namesAddress := !object.Only(textMember, bytesMember)
	switch {
	case foreign.HoldsContent(t):
		return true
	case t == nil || t.Kind() != reflect.Struct:
		return namesAddress
	case foreign.HasField(t, addressMember): // the handler wants the reference itself
		return false
	case namesAddress:
		return true
	}
	content, err := base64.StdEncoding.DecodeString(foreign.Text(object.Get(bytesMember)))
	return err == nil && jsontext.Value(foreign.TrimBOM(content)).Kind() == '{' && !foreign.HasField(t, bytesMember)
}

// inline gives a stored property the form of a small one, for a handler whose
// type does not say what it holds. It returns nil if there is nothing to fetch.
func (d *messageData) inline(ctx context.Context, object foreign.Object) (jsontext.Value, error) {
	address := object.Get(addressMember)
	if address == nil || object.Get(textMember) != nil || object.Get(bytesMember) != nil {
		return nil, nil
	}
	content, _, err := d.content(ctx, object)
	if err != nil {
		return nil, err
	}
	out := fmt.Appendf(nil, `{%q:%s,%q:"`, addressMember, []byte(address), bytesMember)
	out = base64.StdEncoding.AppendEncode(out, content)
	return append(out, `"}`...), nil
}

func (d *messageData) content(ctx context.Context, object foreign.Object) (content []byte, hasValue bool, err error) {
	if text := object.Get(textMember); text != nil {
		return []byte(foreign.Text(text)), true, nil
	}
	if encoded := object.Get(bytesMember); encoded != nil {
		content, err := base64.StdEncoding.DecodeString(foreign.Text(encoded))
		if err != nil {
			return nil, false, fmt.Errorf("its MessageData is not base64: %w", err)
		}
		return content, true, nil
	}
	address := object.Get(addressMember)
	if address == nil {
		return nil, false, nil
	}
	var blob bytes.Buffer
	if err := d.read(ctx, &blob, foreign.Text(address)); err != nil {
		return nil, false, err
	}
	return blob.Bytes(), true, nil
}
