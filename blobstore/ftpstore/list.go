package ftpstore

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

// usualCut is where Pure-FTPd stops by default. It says so in the language that
// it was built with, so this many lines count as cut whatever the reply says.
const usualCut = 10_000

// list returns the entries of a folder, given by its absolute path. If the server
// will not show all of them, it returns those that it does with staged.ErrPartial.
func (s *session) list(dir string) ([]entry, error) {
	// Some servers list a folder that is missing or forbidden as empty.
	if err := s.enter(dir); err != nil {
		return nil, err
	}
	entries, err := s.server.listAll()
	if replyCode(err) == 0 {
		return entries, err
	}
	if gone := s.enter(dir); gone != nil {
		return nil, gone
	}
	if says(err, missingPhrases...) { // which the server has just disproved
		return nil, err
	}
	return nil, byWords(err)
}

// listAll lists the current folder. Pure-FTPd cuts every listing short, and
// matches no pattern in a folder of that size. But it sorts LIST either way, so
// it shows a folder of up to twice its limit from the two ends.
func (c *client) listAll() ([]entry, error) {
	command := "LIST"
	if c.features["MLST"] || c.features["MLSD"] {
		command = "MLSD"
	}
	first, cut := c.listOnce(command)
	if !errors.Is(cut, staged.ErrPartial) {
		return first, cut
	}
	head, err := c.listOnce("LIST")
	if !errors.Is(err, staged.ErrPartial) {
		return merge(head, first), err
	}
	tail, err := c.listOnce("LIST -r")
	if err != nil && !errors.Is(err, staged.ErrPartial) {
		return nil, errors.Join(withoutCode("list a large folder", cut), err)
	}
	all := merge(head, tail, first)
	slices.Reverse(tail)
	if ascending(head) && ascending(tail) && byName(tail[0], head[len(head)-1]) <= 0 {
		return all, nil
	}
	return all, cut
}

func byName(a, b entry) int { return strings.Compare(a.name, b.name) }

// ascending is false for a listing that is too short to show an order.
func ascending(entries []entry) bool { return len(entries) > 1 && slices.IsSortedFunc(entries, byName) }

// merge has each name once, with the facts of the last listing that has it.
func merge(listings ...[]entry) []entry {
	merged := map[string]entry{}
	for _, e := range slices.Concat(listings...) {
		merged[e.name] = e
	}
	return slices.SortedFunc(maps.Values(merged), byName)
}

// listOnce runs one listing command, and accounts for every line.
func (c *client) listOnce(command string) (entries []entry, err error) {
	parse := parseList
	if command == "MLSD" {
		parse = parseFacts
	}
	data, err := c.start(0, command)
	if err != nil {
		return nil, err
	}
	lines := bufio.NewScanner(data)
	lines.Split(wholeLines)
	count := 0
	for err == nil && lines.Scan() {
		count++
		var e entry
		e, err = parse(lines.Text())
		if e.name != "" && e.name != "." && e.name != ".." {
			entries = append(entries, e)
		}
	}
	text, err := data.finish(errors.Join(err, lines.Err()))
	switch {
	case err != nil:
		return nil, err
	case contains(text, failedPhrases):
		return nil, fmt.Errorf("the server could not list the folder: %q", text)
	case contains(text, cutPhrases) || count == usualCut:
		return entries, fmt.Errorf("%w (%q): raise its limit, which for Pure-FTPd is LimitRecursion", staged.ErrPartial, text)
	}
	return entries, nil
}

// wholeLines is bufio.ScanLines, but for a last line with no end, whose name may be cut.
func wholeLines(data []byte, atEOF bool) (int, []byte, error) {
	if atEOF && len(data) > 0 && !bytes.Contains(data, []byte("\n")) {
		return 0, nil, errors.New("the listing ends in the middle of a line")
	}
	return bufio.ScanLines(data, atEOF)
}
