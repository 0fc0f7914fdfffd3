package cli

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Escape makes text from outside safe for a terminal: what is not a visible
// character or a space, line ends included, becomes a Go escape such as \x1b.
func Escape(text string) string {
	return replaceHidden(text, func(hidden string) string {
		quoted := strconv.QuoteToASCII(hidden)
		return quoted[1 : len(quoted)-1]
	})
}

// Indent is [Escape] for text of several lines. Each after the first gets the
// prefix, so that none can pass for a line of the program's own.
func Indent(text, prefix string) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Escape(strings.ReplaceAll(line, "\t", "    "))
	}
	return strings.Join(lines, "\n"+prefix)
}

// escapeEncoded finishes the work of an encoder that quotes its strings, but
// leaves some controls in them. JSON keeps its meaning.
func escapeEncoded(text string) string {
	return replaceHidden(text, func(hidden string) string {
		if hidden == "\n" {
			return hidden
		}
		var escaped []byte
		for _, unit := range utf16.Encode([]rune(hidden)) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
		return string(escaped)
	})
}

func replaceHidden(text string, replace func(string) string) string {
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if invalid := r == utf8.RuneError && size == 1; invalid || !unicode.IsGraphic(r) {
			out.WriteString(replace(text[:size]))
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// logWriter takes whole records from a slog handler.
type logWriter struct{ io.Writer }

func (w logWriter) Write(record []byte) (int, error) {
	_, err := io.WriteString(w.Writer, escapeEncoded(string(record)))
	return len(record), err
}

var (
	urlPassword  = regexp.MustCompile(`(:/+[^\s:/@"]*:)[^\s"]*@`)
	secretOption = regexp.MustCompile(`(?i)\b((?:password|accountkey|sharedaccesskey|sharedaccesssignature|sig)=)[^\s&;"]+`)
)

// Redact hides passwords and keys. Drivers keep them out of their errors; this
// is for a URL that was typed where a name belongs.
func Redact(text string) string {
	return secretOption.ReplaceAllString(urlPassword.ReplaceAllString(text, "${1}xxxxx@"), "${1}xxxxx")
}

// withoutURLs keeps the parser from quoting a URL, however malformed.
func withoutURLs(text string, args []string) string {
	for _, arg := range args {
		if _, rest, ok := strings.Cut(arg, "://"); ok && rest != "" {
			text = strings.ReplaceAll(text, "://"+rest, "://…")
		}
	}
	return text
}
