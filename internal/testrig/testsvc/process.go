package testsvc

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// Process is a running server.
type Process struct {
	t      testing.TB
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

// Start runs cmd in a process group of its own, and kills that group when the
// test ends.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, log: filepath.Join(t.TempDir(), "output"), exited: make(chan struct{})}
	log, err := os.Create(p.log)
	must(t, err)
	defer log.Close()
	cmd.Stdout = log
	cmd.Stderr = log
	ownGroup(cmd)
	must(t, cmd.Start())
	go func() {
		_ = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(p.Kill)
	return p
}

// Await returns once ready does, and fails the test with the server's output
// if it exits or takes too long.
func (p *Process) Await(ready func(context.Context) error) *Process {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	for {
		err := ready(ctx)
		if err == nil {
			return p
		}
		select {
		case <-time.After(50 * time.Millisecond):
			continue
		case <-p.exited:
		case <-ctx.Done():
		}
		p.t.Fatalf("%s did not become ready: %v\n%s", p.cmd.Path, err, p.Output())
	}
}

// Output is what the process has printed.
func (p *Process) Output() string {
	out, _ := os.ReadFile(p.log)
	return string(out)
}

// Kill ends the process and its children as kill -9 does, and waits for it.
func (p *Process) Kill() {
	select {
	case <-p.exited:
	default:
		killGroup(p.cmd.Process)
		<-p.exited
	}
}
