package ftpstore

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

type fileKind int

const (
	other fileKind = iota // a link, a pipe or a device
	file
	folder
)

// entry is one line of a listing. It has no name if the line is of no file.
type entry struct {
	name     string
	kind     fileKind
	size     int64
	modified time.Time
	// exact is false for a time from LIST, which is by the minute at best, and in
	// a zone that it does not name.
	exact bool
}

// exactTime is the layout of RFC 3659. It also reads fractions of a second.
const exactTime = "20060102150405"

func unreadable(line string) error {
	return fmt.Errorf("cannot read this line of the server's listing: %.200q", line)
}

// parseFacts reads a line of MLSD, such as "type=file;size=3; name".
func parseFacts(line string) (e entry, err error) {
	if line == "" {
		return e, nil
	}
	// A link's facts may quote its target, with spaces.
	text, name, found := strings.Cut(line, "; ")
	if !found {
		text, name, _ = strings.Cut(line, " ")
	}
	facts := map[string]string{}
	for fact := range strings.SplitSeq(strings.ToLower(text), ";") {
		key, value, _ := strings.Cut(fact, "=")
		facts[key] = value
	}
	e = entry{name: name}
	switch kind := facts["type"]; {
	case name == "":
		return entry{}, unreadable(line)
	case kind == "cdir", kind == "pdir":
		return entry{}, nil
	case kind == "dir":
		e.kind = folder
		return e, nil
	case kind == "unknown", strings.HasPrefix(kind, "os."):
		return e, nil
	case kind != "file":
		return entry{}, unreadable(line)
	}
	e.kind = file
	if size, stated := facts["size"]; stated {
		e.size, err = strconv.ParseInt(size, 10, 64)
	}
	if modified, stated := facts["modify"]; stated && err == nil {
		e.exact = true
		e.modified, err = time.Parse(exactTime, modified)
	}
	if err != nil {
		return entry{}, unreadable(line)
	}
	return e, nil
}

var (
	// -rw-r--r-- 1 owner group 3 Jan  2 13:43 name
	unixLine = regexp.MustCompile(`^([-dlpscb])[-a-zA-Z]{9}\S? .*?(\d+) +([A-Z][a-z]{2} +\d\d? +(?:\d\d?:\d\d|\d{4})) (.+)$`)
	// 01-02-27  01:43PM  <DIR>  name
	dosLine   = regexp.MustCompile(`^([-\d]{8,10} +\d\d:\d\d(?:[AP]M)?) +(<DIR>|\d+) +(.+)$`)
	totalLine = regexp.MustCompile(`^(total \d+)?$`)

	unixKinds = map[string]fileKind{"-": file, "d": folder}
	listTimes = []string{
		"Jan 2 15:04", "Jan 2 2006",
		"01-02-06 03:04PM", "01-02-2006 03:04PM", "01-02-06 15:04", "01-02-2006 15:04", "2006-01-02 15:04",
	}
)

// parseList reads a line of LIST, in the style of Unix or of DOS.
func parseList(line string) (e entry, err error) {
	var size, modified string
	unix, dos := unixLine.FindStringSubmatch(line), dosLine.FindStringSubmatch(line)
	switch {
	case unix != nil:
		e = entry{name: strings.TrimLeft(unix[4], " "), kind: unixKinds[unix[1]]}
		size = unix[2]
		modified = unix[3]
	case dos != nil && dos[2] == "<DIR>":
		return entry{name: dos[3], kind: folder}, nil
	case dos != nil:
		e = entry{name: dos[3], kind: file}
		size = dos[2]
		modified = dos[1]
	case totalLine.MatchString(line):
		return entry{}, nil
	default:
		return entry{}, unreadable(line)
	}
	e.size, err = strconv.ParseInt(size, 10, 64)
	e.modified = parseListTime(modified, time.Now())
	if err != nil || e.modified.IsZero() {
		return entry{}, unreadable(line)
	}
	return e, nil
}

// parseListTime returns the zero time for text that it cannot read.
func parseListTime(text string, now time.Time) time.Time {
	text = strings.Join(strings.Fields(text), " ")
	for _, layout := range listTimes {
		t, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		if t.Year() != 0 {
			return t
		}
		// A time with no year is within half a year of the server's clock.
		t = t.AddDate(now.Year()+1, 0, 0)
		for t.After(now.AddDate(0, 5, 0)) {
			t = t.AddDate(-1, 0, 0)
		}
		return t
	}
	return time.Time{}
}
