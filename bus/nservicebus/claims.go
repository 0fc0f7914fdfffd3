package nservicebus

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/databus"
)

// property is one of the message's own; nested ones are never claims.
type property struct {
	name     string
	value    jsontext.Value
	claimed  bool
	location string // of its blob, if claimed
}

// claimedProperties returns all of body's properties, with each claim located.
// It returns nil if body can stay as it is. A claim that cannot be placed is an
// error, so that no property is silently empty.
func claimedProperties(body []byte, headers map[string]string) ([]property, error) {
	locations := map[string]string{}
	for name, location := range headers {
		if key, ok := strings.CutPrefix(name, claimPrefix); ok {
			locations[key] = location
		}
	}
	members, err := foreign.Members(body)
	if err != nil {
		if len(locations) == 0 {
			return nil, nil // for a raw handler, perhaps
		}
		return nil, fmt.Errorf("a message with claims must be a JSON object: %w", err)
	}

	properties := make([]property, len(members))
	unplaced, changed := maps.Clone(locations), len(locations) > 0
	for i, m := range members {
		properties[i] = property{name: m.Name, value: m.Value}
		key, hasValue, isWrapper := unwrap(m.Value, locations)
		if !isWrapper {
			continue
		}
		location, located := locations[key]
		if hasValue && !located {
			return nil, fmt.Errorf("%w: property %.200q is a claim with no header %.200q", databus.ErrCorrupt, m.Name, claimPrefix+key)
		}
		properties[i] = property{name: m.Name, value: jsontext.Value("null"), claimed: hasValue, location: location}
		changed = true
		delete(unplaced, key)
	}
	for _, key := range slices.Sorted(maps.Keys(unplaced)) {
		properties, err = placeByName(properties, key, unplaced[key])
		if err != nil {
			return nil, fmt.Errorf("%w: header %.200q: %w", databus.ErrCorrupt, claimPrefix+key, err)
		}
	}
	if !changed {
		return nil, nil
	}
	return properties, nil
}

// unwrap reads {"Key": "K", "HasValue": true}, in any letter case. Newtonsoft
// writes the class's other properties too, and may name the class.
func unwrap(value jsontext.Value, locations map[string]string) (key string, hasValue, isWrapper bool) {
	wrapper, err := foreign.Members(value)
	if err != nil || !wrapper.Only("Key", "HasValue", "Value", "Type", "$type", "$id") {
		return "", false, false
	}
	keyValue, flag := wrapper.Get("Key"), wrapper.Get("HasValue").Kind()
	key = foreign.Text(keyValue)
	hasValue = flag == 't'
	if flag != 't' && flag != 'f' || keyValue != nil && keyValue.Kind() != '"' || hasValue && key == "" {
		return "", false, false
	}
	// With a value and no blob, it is an object of the sender's own.
	if _, located := locations[key]; !located && wrapper.Get("Value") != nil {
		return "", false, false
	}
	return key, hasValue, true
}

// placeByName places a claim whose key is "<full type name>.<property>". A
// serializer may have changed the property's case, or left it out for being null.
func placeByName(properties []property, key, location string) ([]property, error) {
	dot := strings.LastIndexByte(key, '.')
	name := key[dot+1:]
	if dot <= 0 || name == "" {
		return nil, errors.New("it belongs to no property of the message")
	}
	i := slices.IndexFunc(properties, func(p property) bool { return p.name == name })
	if i < 0 {
		i = slices.IndexFunc(properties, func(p property) bool { return strings.EqualFold(p.name, name) })
	}
	if i < 0 {
		return append(properties, property{name: name, claimed: true, location: location}), nil
	}
	if properties[i].claimed || properties[i].value.Kind() != 'n' {
		return nil, errors.New("its property already has a value")
	}
	properties[i].claimed = true
	properties[i].location = location
	return properties, nil
}
