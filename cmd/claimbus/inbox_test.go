package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/claimbus/claimbus/cmd/internal/cli"
)

func TestSafeName(t *testing.T) {
	for _, test := range []struct{ sent, unix, windows string }{
		{"report.pdf", "report.pdf", "report.pdf"},
		{"/etc/passwd", "passwd", "passwd"},
		{`\\host\share\x\`, "x", "x"},
		{"C:evil", "C:evil", "C_evil"},
		{"a.txt:stream", "a.txt:stream", "a.txt_stream"},
		{"nul .txt", "nul .txt", "_nul .txt"},
		{"COM1", "COM1", "_COM1"},
		{"console", "console", "console"},
		{"a.exe. ", "a.exe.", "a.exe"},
		{" .hidden", "_.hidden", "_.hidden"},
		{"a\nb\x00\xff", "a_b__", "a_b__"},
		{"می\u200cروم", "می\u200cروم", "می\u200cروم"},
		{"", "unnamed", "unnamed"},
		{".. ", "unnamed", "unnamed"},
	} {
		if unix, windows := safeName(test.sent, false), safeName(test.sent, true); unix != test.unix || windows != test.windows {
			t.Errorf("%q became %q and %q, want %q and %q", test.sent, unix, windows, test.unix, test.windows)
		}
	}
	if got := numbered("a.tar.gz", 2); got != "a (2).tar.gz" {
		t.Errorf("got %q", got)
	}
}

func FuzzNames(f *testing.F) {
	for _, seed := range []string{"a", "../..", strings.Repeat("é", 300) + ".txt", "a." + strings.Repeat("x", 300), "\u2028.x"} {
		f.Add(seed, true)
	}
	f.Fuzz(func(t *testing.T, sent string, windows bool) {
		safe := safeName(sent, windows)
		first, second := numbered(safe, 1), numbered(safe, 2)
		for _, name := range []string{first, second} {
			visible := strings.NewReplacer("\u200c", "", "\u200d", "").Replace(name)
			if !filepath.IsLocal(name) || strings.ContainsAny(name, `/\`) || name[0] == '.' || len(name) > maxNameBytes ||
				!utf8.ValidString(name) || cli.Escape(visible) != visible {
				t.Errorf("%q became %q", sent, name)
			}
		}
	})
}

func TestReceiversShareAFolder(t *testing.T) {
	for name, link := range map[string]func(string, string) error{
		"hard links": os.Link, "no hard links": func(string, string) error { return errors.ErrUnsupported },
	} {
		t.Run(name, func(t *testing.T) {
			in := &inbox{dir: t.TempDir(), link: link}
			var writers sync.WaitGroup
			for i := range 16 {
				writers.Go(func() {
					content := fmt.Sprint(i % 8)
					path, _, err := in.save("same", strings.NewReader(content))
					if got, _ := os.ReadFile(path); err != nil || string(got) != content {
						t.Errorf("%s has %q, want %q (%v)", path, got, content, err)
					}
				})
			}
			writers.Wait()
			if files, _ := filepath.Glob(in.dir + "/same*"); len(files) != 8 {
				t.Errorf("8 contents became %q", files)
			}
		})
	}
}

func TestAPartialFileHasNoName(t *testing.T) {
	in, err := openInbox(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	r, w := io.Pipe()
	go func() {
		_, _ = io.WriteString(w, "half")
		if named, _ := filepath.Glob(in.dir + "/[^.]*"); len(named) > 0 {
			t.Errorf("half-way, the folder shows %q", named)
		}
		w.CloseWithError(io.ErrUnexpectedEOF)
	}()
	if _, _, err := in.save("a", r); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(in.dir); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestAbandonedPartialFilesGo(t *testing.T) {
	s := newSite(t)
	for _, name := range []string{partialPrefix + "OLD", partialPrefix + "LIVE", "old.txt"} {
		s.write("out/"+name, "")
		if !strings.HasSuffix(name, "LIVE") {
			s.must(os.Chtimes(s.path("out/"+name), time.Time{}, time.Now().Add(-2*abandonedAfter)))
		}
	}
	_, err := openInbox(s.path("out"))
	s.must(err)
	s.holds("out", map[string]string{partialPrefix + "LIVE": "", "old.txt": ""})
}
