//go:build unix

package chaos

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// fact is what a record says.
type fact string

const (
	sending  fact = "sending" // written before the send
	accepted fact = "accepted"
	unknown  fact = "unknown"  // the send's outcome
	notSent  fact = "not-sent" // for certain
	promised fact = "promised" // sent with no Wait, by a handler that goes on to return nil
	begun    fact = "begun"    // a handler that lingers
	handled  fact = "handled"  // written before the acknowledgement
	failed   fact = "failed"   // read in full, and failed as planned
	strange  fact = "strange"  // an error that no fault explains
	placed   fact = "placed"   // accepted, at a place in its group
	started  fact = "started"  // a handler of the ordered queue
	ended    fact = "ended"    // it no longer holds up its group
	packed   fact = "packed"   // the producer has sent some packs
	swept    fact = "swept"
	measured fact = "measured"
)

// record is one line of a journal.
type record struct {
	fact     fact
	id       string
	endpoint string
	attempt  int
	digest   uint64
	note     string
}

// journal is where one process writes what it was told. Each record is one
// unbuffered write, so the kernel has it whatever then happens to the process.
type journal struct{ file *os.File }

func (j journal) write(r record) {
	note := strings.ReplaceAll(r.note, "\n", " ")
	if _, err := fmt.Fprintf(j.file, "%s\t%s\t%s\t%d\t%x\t%s\n", r.fact, r.id, r.endpoint, r.attempt, r.digest, note); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1) // a panic in a handler would be recovered
	}
}

// tail reads a journal while it grows.
type tail struct {
	lines   *bufio.Reader
	partial string // stays if the writer was killed in mid-line, before it acted on it
}

func (t *tail) readNew(each func(record)) error {
	for {
		line, err := t.lines.ReadString('\n')
		if t.partial += line; errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r, err := parseRecord(strings.TrimSuffix(t.partial, "\n"))
		if err != nil {
			return fmt.Errorf("journal line %q: %w", t.partial, err)
		}
		t.partial = ""
		each(r)
	}
}

func parseRecord(line string) (record, error) {
	f := strings.SplitN(line, "\t", 6)
	if len(f) != 6 {
		return record{}, errors.New("too few fields")
	}
	attempt, attemptErr := strconv.Atoi(f[3])
	digest, digestErr := strconv.ParseUint(f[4], 16, 64)
	return record{fact(f[0]), f[1], f[2], attempt, digest, f[5]}, errors.Join(attemptErr, digestErr)
}
