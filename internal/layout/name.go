package layout

import (
	"net/url"
	"strings"
)

// IsTopic reports whether d is a topic's.
func (d Destination) IsTopic() bool { return strings.HasPrefix(string(d), "topic.") }

// Name undoes [Queue] or [Topic]. Where that had to cut the name, or d is neither's,
// whole is false and the name is as it stands in the key.
func (d Destination) Name() (name string, whole bool) {
	_, escaped, _ := strings.Cut(string(d), ".")
	name, err := url.PathUnescape(strings.ReplaceAll(escaped, "~", "%"))
	if err != nil || Queue(name) != d && Topic(name) != d {
		return escaped, false
	}
	return name, true
}
