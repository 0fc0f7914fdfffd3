package nservicebus

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/jsonopt"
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
	properties, err := split(body)
	if err != nil {
		if len(locations) == 0 {
			return nil, nil // for a raw handler, perhaps
		}
		return nil, fmt.Errorf("a message with claims must be a JSON object: %w", err)
	}

	unplaced, changed := maps.Clone(locations), len(locations) > 0
	for i := range properties {
		p := &properties[i]
		key, hasValue, isWrapper := unwrap(p.value)
		if !isWrapper {
			continue
		}
		p.value, changed = jsontext.Value("null"), true
		if p.location, p.claimed = locations[key]; hasValue && !p.claimed {
			return nil, fmt.Errorf("%w: property %.200q is a claim with no header %.200q", databus.ErrCorrupt, p.name, claimPrefix+key)
		}
		p.claimed = hasValue
		delete(unplaced, key)
	}
	for _, key := range slices.Sorted(maps.Keys(unplaced)) {
		if properties, err = placeByName(properties, key, unplaced[key]); err != nil {
			return nil, fmt.Errorf("%w: header %.200q: %w", databus.ErrCorrupt, claimPrefix+key, err)
		}
	}
	if !changed {
		return nil, nil
	}
	return properties, nil
}

func split(body []byte) (properties []property, err error) {
	if !jsontext.Value(body).IsValid(jsonopt.Options) || jsontext.Value(body).Kind() != '{' {
		return nil, errors.New("the body is something else")
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(body), jsonopt.Options)
	for _, err = dec.ReadToken(); err == nil && dec.PeekKind() == '"'; {
		var p property
		if err = json.UnmarshalDecode(dec, &p.name); err == nil {
			err = json.UnmarshalDecode(dec, &p.value)
		}
		properties = append(properties, p)
	}
	return properties, err
}

// unwrap reads {"Key": "K", "HasValue": true}, in any letter case.
func unwrap(value jsontext.Value) (key string, hasValue, isWrapper bool) {
	var wrapper struct {
		Key      string
		HasValue *bool
	}
	if value.Kind() != '{' || json.Unmarshal(value, &wrapper, json.MatchCaseInsensitiveNames(true), json.RejectUnknownMembers(true)) != nil ||
		wrapper.HasValue == nil || *wrapper.HasValue && wrapper.Key == "" {
		return "", false, false
	}
	return wrapper.Key, *wrapper.HasValue, true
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
	properties[i].claimed, properties[i].location = true, location
	return properties, nil
}
