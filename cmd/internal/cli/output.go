package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"

	"github.com/claimbus/claimbus/internal/phrase"
)

// Printer writes text in which every argument is escaped. It remembers a failed
// write, for which the program exits with 1.
type Printer struct {
	w   io.Writer
	err error
}

// Escaped is text that a [Printer] takes as it is, such as the result of [Indent].
type Escaped string

// Write writes p as it is.
func (p *Printer) Write(data []byte) (int, error) {
	n, err := p.w.Write(data)
	p.err = cmp.Or(p.err, err)
	return n, err
}

// Line prints one formatted line.
func (p *Printer) Line(format string, args ...any) {
	fmt.Fprintln(p, sprintf(format, args))
}

func sprintf(format string, args []any) string {
	safe := make([]any, len(args))
	for i, arg := range args {
		switch arg.(type) {
		case Escaped:
		case error, fmt.Stringer:
			arg = Escape(Redact(fmt.Sprint(arg)))
		default:
			if value := reflect.ValueOf(arg); !value.CanInt() && !value.CanUint() && !value.CanFloat() {
				arg = Escape(fmt.Sprint(arg))
			}
		}
		safe[i] = arg
	}
	return fmt.Sprintf(format, safe...)
}

// JSON prints a value on one line.
func (p *Printer) JSON(v any) {
	var line strings.Builder
	enc := json.NewEncoder(&line)
	enc.SetEscapeHTML(false)
	p.err = cmp.Or(p.err, enc.Encode(v))
	_, _ = io.WriteString(p, escapeEncoded(line.String()))
}

// Table prints rows in columns. Its heading appears with the first row.
type Table struct {
	w       *tabwriter.Writer
	heading []string
	rows    int
}

// Table starts a table. Call Flush at its end.
func (p *Printer) Table(heading ...string) *Table {
	return &Table{w: tabwriter.NewWriter(p, 0, 0, 2, ' ', 0), heading: heading}
}

// pageRows bounds what a table keeps in memory to align its columns.
const pageRows = 1000

// Row adds a row.
func (t *Table) Row(cells ...any) {
	if t.rows == 0 && len(t.heading) > 0 {
		fmt.Fprintln(t.w, strings.Join(t.heading, "\t"))
	}
	fmt.Fprintln(t.w, sprintf(strings.TrimSuffix(strings.Repeat("%v\t", len(cells)), "\t"), cells))
	t.rows++
	if t.rows%pageRows == 0 {
		t.Flush()
	}
}

// Flush prints the rows, and returns how many there have been.
func (t *Table) Flush() int {
	_ = t.w.Flush() // the Printer has the error
	return t.rows
}

// IsTerminal reports whether a person is at the other end of f.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Count is a number with its noun, such as "1 letter" or "2 letters".
func Count[N int | int64](n N, noun string) string { return phrase.Count(n, noun) }
