package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func TestFilesCrossWithNoSetup(t *testing.T) {
	t.Parallel()
	s := site{Shell: clitest.NewShell(t)}
	files := map[string]string{"empty": "", "small.txt": "hello", "large.bin": noise(3 << 20), "résumé 2.txt": strings.Repeat("text ", 1<<18)}
	args := []string{"send", "q", "--max-message-size", "64KiB", "--retention", "2d", "--json"}
	for name, content := range files {
		s.write("src/"+name, content)
		args = append(args, "src/"+name)
	}
	receiving := s.Start(s.Command("receive", "q", "--out", "out", "--count", "5"))
	for _, sent := range clitest.JSON[sentFile](s.Run(0, args...)) {
		if size := len(files[sent.Name]); sent.Size != int64(size) || (sent.Carried == "stored") != (size > 64<<10) {
			t.Errorf("got %+v for %d bytes", sent, size)
		}
	}
	files["piped"] = noise(1 << 21)
	piping := s.Command("send", "q", "-", "--name", "piped")
	piping.Stdin = strings.NewReader(files["piped"])
	s.Start(piping).Exits(0).Says("sent piped (2.0 MiB, stored)")

	if receiving.Exits(0).Err.String() != "" {
		t.Errorf("with no terminal, it printed %q", &receiving.Err)
	}
	s.holds("out", files)
	if stored, _ := filepath.Glob(s.path("state/claimbus/store/blobs/queue.q/*_48h/*")); len(stored) != 2 {
		t.Errorf("the state folder has the blobs %q", stored)
	}
}

func TestNothingIsSentIfANameIsWrong(t *testing.T) {
	s := newSite(t)
	s.write("a", "a")
	s.Run(0, "send", "q", "a")
	s.Run(1, "send", "q", "a", "missing\x1b[2J").Says("nothing was sent", `missing\x1b[2J`).Omits("\x1b")
	s.Run(1, "send", "q", "a", ".").Says("is a folder")
	s.Run(1, "send", "other", "a", "--no-declare").Says("no such queue")
	if n := s.ready("q"); n != 1 {
		t.Errorf("the queue has %d messages, want 1", n)
	}
}

func TestCountTakesExactlyThatMany(t *testing.T) {
	s := newSite(t)
	b, rest := s.bus(bus.Config{}), map[string]string{}
	for i := range 6 {
		name := fmt.Sprint(i)
		s.send(b, "q", file{Name: name, Data: databus.FromBytes([]byte(name))})
		rest[name] = name
	}
	s.Run(0, "receive", "q", "--out", "first", "--count", "2")
	s.holds("first", map[string]string{"0": "0", "1": "1"})
	if n := s.ready("q"); n != 4 {
		t.Fatalf("the queue has %d messages, want 4", n)
	}
	s.Run(0, "receive", "q", "--out", "second", "--count", "4")
	delete(rest, "0")
	delete(rest, "1")
	s.holds("second", rest)
}

func TestNamesStayInsideAndOverwriteNothing(t *testing.T) {
	s := newSite(t)
	s.write("out/a.txt", "mine")
	s.write("outside", "x")
	s.must(os.Symlink("../outside", s.path("out/link")))
	b := s.bus(bus.Config{})
	sent := [][2]string{
		{"a.txt", "one!"}, {"dir/a.txt", "two!"}, {"a.txt", "one!"}, {"link", "y"}, {"../outside", "up"},
		{`..\..\win.ini`, "win"}, {".profile", "dot"}, {"\x1b]0;title\a\u202etxt", "odd"}, {"..", "dots"},
	}
	for _, f := range sent {
		s.send(b, "q", file{Name: f[0], Data: databus.FromBytes([]byte(f[1]))})
	}
	p := s.Run(0, "receive", "q", "--out", "out", "--json", "--count", fmt.Sprint(len(sent))).Omits("\x1b", "\u202e")
	for i, got := range clitest.JSON[receivedFile](p) {
		if got.Name != sent[i][0] || got.Existed != (i == 2) {
			t.Errorf("got %+v for %q", got, sent[i])
		}
	}
	s.holds("out", map[string]string{
		"a.txt": "mine", "a (2).txt": "one!", "a (3).txt": "two!", "link": "x", "link (2)": "y", "outside": "up",
		"win.ini": "win", "_.profile": "dot", "_]0;title__txt": "odd", "unnamed": "dots",
	})
}

func TestAFailedWriteCostsNoAttempt(t *testing.T) {
	s := newSite(t)
	s.write("big", noise(8<<20))
	s.Run(0, "send", "q", "big")
	s.Run(1, "receive", "q", "--out", "big/out").Says("cannot write to --out", "not a directory")

	// A limit on file sizes fails a write half-way, as a full disk does.
	limited := s.Command("receive", "q", "--out", "out")
	sh, err := exec.LookPath("sh")
	s.must(err)
	limited.Path, limited.Args = sh, append([]string{"sh", "-c", `ulimit -f 4096 && exec "$@"`, "sh"}, limited.Args...)
	s.Start(limited).Exits(1).Says("stays on the queue", "file too large")
	s.holds("out", nil)
	if attempt := s.nextAttempt("q"); attempt != 1 {
		t.Errorf("the next attempt is number %d", attempt)
	}
}

func TestACorruptFileIsADeadLetter(t *testing.T) {
	s := newSite(t)
	s.write("bad", noise(2<<20))
	s.write("good", "good")
	s.Run(0, "send", "q", "bad", "good")
	blobs, _ := filepath.Glob(s.path("store/blobs/*/*/*"))
	s.must(os.WriteFile(blobs[0], []byte(noise(2<<20)), 0o600))
	s.Run(0, "receive", "q", "--out", "out", "--count", "1").Says("dead letter", "corrupt")
	s.holds("out", map[string]string{"good": "good"})
}

func TestOtherMessagesAreLeftAlone(t *testing.T) {
	s := newSite(t)
	b := s.bus(bus.Config{})
	s.send(b, "q", order{})
	s.Run(1, "receive", "q", "--out", "out").Says(`"order"`, "stays on the queue")
	if attempt := s.nextAttempt("q"); attempt != 1 {
		t.Errorf("the next attempt is number %d", attempt)
	}
	s.send(b, "q", order{})
	s.send(b, "q", file{Name: "a"})
	s.Run(0, "receive", "q", "--out", "out", "--count", "1", "--dead-letter-others").Says("dead letter")
}

func TestInterruptedSendLeavesNothing(t *testing.T) {
	s := newSite(t)
	cmd := s.Command("send", "q", "-", "--name", "endless")
	stdin, err := cmd.StdinPipe()
	s.must(err)
	p := s.Start(cmd)
	_, err = io.WriteString(stdin, noise(4<<20)) // returns once most of it has been read
	s.must(err)
	p.Signal(os.Interrupt).Exits(1).Says("interrupted").Omits("sent ")
	if left, _ := filepath.Glob(s.path("store/.claimbus/v1/*")); len(left) > 0 {
		t.Errorf("it left %q", left)
	}
	s.Run(0, "send", "q", os.DevNull)
	if n := s.ready("q"); n != 1 {
		t.Errorf("the queue has %d messages, want 1", n)
	}
}

func TestStoppingAReceiver(t *testing.T) {
	s := newSite(t)
	s.write("a", "a")
	for i, test := range []struct {
		args   []string
		signal os.Signal
		code   int
	}{{nil, os.Interrupt, 0}, {nil, syscall.SIGTERM, 0}, {[]string{"--count", "2"}, os.Interrupt, 1}} {
		out := fmt.Sprint("out", i)
		s.Run(0, "send", out, "a")
		p := s.Start(s.Command(append([]string{"receive", out, "--out", out}, test.args...)...))
		clitest.Eventually(t, "the file", func() bool { return strings.Contains(p.Out.String(), "received") })
		p.Signal(test.signal).Exits(test.code)
		s.holds(out, map[string]string{"a": "a"})
	}
}

func TestEncryption(t *testing.T) {
	s := newSite(t)
	s.must(encrypt.Generate().Save(s.path("keys")))
	s.Env = append(s.Env, "CLAIMBUS_KEYSET=keys")
	content := noise(2 << 20)
	s.write("secret", content)
	s.Run(0, "send", "q", "secret")
	blobs, _ := filepath.Glob(s.path("store/blobs/*/*/*"))
	if stored, err := os.ReadFile(blobs[0]); err != nil || strings.Contains(string(stored), content[:64]) {
		t.Errorf("the store has the plaintext (%v)", err)
	}
	s.Run(0, "receive", "q", "--out", "out", "--count", "1")
	s.holds("out", map[string]string{"secret": content})
}
