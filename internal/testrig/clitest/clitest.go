// Package clitest runs a command in processes of its own, as its users do.
package clitest

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"
)

const asCommand = "CLAIMBUS_TEST_AS_COMMAND"

// Main is the TestMain of a command. It makes the test binary run main when a
// [Shell] starts it, which saves a build.
func Main(m *testing.M, main func()) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// Shell starts the command in a folder of its own, which is also its home.
type Shell struct {
	T   testing.TB
	Dir string
	Env []string
}

// NewShell returns a shell whose environment has nothing of the user's.
func NewShell(t testing.TB, env ...string) *Shell {
	dir := t.TempDir()
	return &Shell{T: t, Dir: dir, Env: append([]string{
		asCommand + "=1", "HOME=" + dir, "XDG_STATE_HOME=" + dir + "/state", "GORACE=atexit_sleep_ms=0",
		"AWS_EC2_METADATA_DISABLED=true",
	}, env...)}
}

// Command returns the command, not yet started.
func (s *Shell) Command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		s.T.Fatal(err)
	}
	cmd := exec.CommandContext(s.T.Context(), self, args...)
	cmd.Dir = s.Dir
	cmd.Env = s.Env
	return cmd
}

// Process is a started command.
type Process struct {
	*exec.Cmd
	Out, Err Output
	t        testing.TB
}

// Start starts cmd, and collects its output.
func (s *Shell) Start(cmd *exec.Cmd) *Process {
	s.T.Helper()
	p := &Process{Cmd: cmd, t: s.T}
	cmd.Stdout = &p.Out
	cmd.Stderr = &p.Err
	if err := cmd.Start(); err != nil {
		s.T.Fatal(err)
	}
	return p
}

// Run runs the command, which must exit with code.
func (s *Shell) Run(code int, args ...string) *Process {
	s.T.Helper()
	return s.Start(s.Command(args...)).Exits(code)
}

const patience = 2 * time.Minute

// Exits waits for the process, which must exit with code.
func (p *Process) Exits(code int) *Process {
	p.t.Helper()
	defer time.AfterFunc(patience, func() { _ = p.Process.Kill() }).Stop()
	err := p.Wait()
	if p.ProcessState.ExitCode() != code {
		p.t.Fatalf("%q: %v, want exit code %d\n%s%s", p.Args[1:], err, code, &p.Out, &p.Err)
	}
	return p
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) *Process {
	p.t.Helper()
	if err := p.Process.Signal(signal); err != nil {
		p.t.Fatalf("%v\n%s%s", err, &p.Out, &p.Err)
	}
	return p
}

// Says checks that the process printed each text, on either stream.
func (p *Process) Says(texts ...string) *Process {
	p.t.Helper()
	return p.printed(true, texts)
}

// Omits checks that the process printed none of the texts.
func (p *Process) Omits(texts ...string) *Process {
	p.t.Helper()
	return p.printed(false, texts)
}

func (p *Process) printed(want bool, texts []string) *Process {
	p.t.Helper()
	output := p.Out.String() + p.Err.String()
	for _, text := range texts {
		if strings.Contains(output, text) != want {
			p.t.Errorf("%q: printed %q is %t, in:\n%s", p.Args[1:], text, !want, output)
		}
	}
	return p
}

// JSON decodes each line of the process's standard output.
func JSON[T any](p *Process) (values []T) {
	p.t.Helper()
	for line := range strings.Lines(p.Out.String()) {
		var v T
		if err := json.Unmarshal([]byte(line), &v); err != nil {
			p.t.Fatalf("%q printed %q: %v", p.Args[1:], line, err)
		}
		values = append(values, v)
	}
	return values
}

// Output can be read while it is written.
type Output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Eventually waits until holds returns true.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}
