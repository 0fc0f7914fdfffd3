package deadletter

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/databus"
)

// withStreams returns a value that encodes as body does, with each stream where ""
// stands at its JSON Pointer. Only the objects and arrays on the way to a stream
// are taken apart, so numbers keep every digit.
func withStreams(body []byte, streams map[string]databus.Blob) (any, error) {
	var document any = jsontext.Value(body)
	for _, pointer := range slices.Sorted(maps.Keys(streams)) {
		path := slices.Collect(jsontext.Pointer(pointer).Tokens())
		var err error
		document, err = graft(document, path, streams[pointer])
		if err != nil {
			return nil, invalid(fmt.Errorf("the stream at %.200q: %w", pointer, err))
		}
	}
	return document, nil
}

// graft leaves node as it is if the edit has removed or replaced the stream.
func graft(node any, path []string, stream databus.Blob) (_ any, err error) {
	if text, ok := node.(jsontext.Value); ok {
		if len(path) == 0 {
			return streamOr(text, stream), nil
		}
		node, err = takeApart(text)
		if err != nil {
			return nil, err
		}
	}
	switch node := node.(type) {
	case map[string]any:
		if member, found := node[path[0]]; found {
			node[path[0]], err = graft(member, path[1:], stream)
		}
	case []any:
		if i, notIndex := strconv.Atoi(path[0]); notIndex == nil && i >= 0 && i < len(node) {
			node[i], err = graft(node[i], path[1:], stream)
		}
	}
	return node, err
}

func streamOr(text jsontext.Value, stream databus.Blob) any {
	var content *string
	if json.Unmarshal(text, &content) == nil && content != nil && *content == "" {
		return stream
	}
	return text
}

// takeApart splits an object or an array by one level.
func takeApart(text jsontext.Value) (any, error) {
	switch text.Kind() {
	case '{':
		var members map[string]jsontext.Value
		err := json.Unmarshal(text, &members)
		object := make(map[string]any, len(members))
		for name, member := range members {
			object[name] = member
		}
		return object, err
	case '[':
		var elements []jsontext.Value
		err := json.Unmarshal(text, &elements)
		array := make([]any, len(elements))
		for i, element := range elements {
			array[i] = element
		}
		return array, err
	}
	return text, nil
}
