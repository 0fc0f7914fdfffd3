package cli

import (
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzOutputIsSafe(f *testing.F) {
	for _, seed := range []string{"plain é", "\x1b[2J\r\n\t", "\u009b\u202e\x7f\u2028", "\U000e0041", "\xff\x9b", "%s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		type name string
		var out strings.Builder
		p := &Printer{w: &out}
		p.JSON(text)
		var decoded string
		if err := json.Unmarshal([]byte(out.String()), &decoded); err != nil || utf8.ValidString(text) && decoded != text {
			t.Errorf("JSON changed %q to %q (%v)", text, decoded, err)
		}
		p.Line("%s %s %v %v", text, name(text), errors.New(text), []string{text})
		table := p.Table()
		table.Row(text, 1)
		table.Flush()
		slog.New(slog.NewTextHandler(logWriter{&out}, nil)).Info(text, text, text)
		slog.New(slog.NewJSONHandler(logWriter{&out}, nil)).Info(text, text, text)

		hidden := func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }
		if got := out.String(); !utf8.ValidString(got) || strings.ContainsFunc(got, hidden) || strings.Count(got, "\n") != 5 {
			t.Errorf("%q was printed as %q", text, got)
		}
	})
}

func TestRedact(t *testing.T) {
	for text, want := range map[string]string{
		"stat amqp://user:p@ss/w@host/v: no such file": "stat amqp://user:xxxxx@host/v: no such file",
		"AccountName=a;AccountKey=abc==;x=1":           "AccountName=a;AccountKey=xxxxx;x=1",
		"azblob://c?sv=1&sig=abc":                      "azblob://c?sv=1&sig=xxxxx",
		"dial http://127.0.0.1:9000: mail a@b.example": "dial http://127.0.0.1:9000: mail a@b.example",
	} {
		if got := Redact(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("full") }

func TestAFailedWriteIsRemembered(t *testing.T) {
	p := &Printer{w: fullDisk{}}
	if p.JSON(1); p.err == nil {
		t.Error("the error was lost")
	}
}
