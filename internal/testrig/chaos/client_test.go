//go:build unix

package chaos

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// client is one process of a round. The round's mutex guards all but its command.
type client struct {
	name   string
	role   role
	cmd    *exec.Cmd
	input  io.WriteCloser
	output string // the path of what it printed
	file   *os.File
	tail   tail
	exited chan struct{}

	leaving bool           // it takes no more jobs, and may exit
	jobs    map[string]job // that it has not answered, by ID
	vitals  []vitals
}

func (r *round) start(role role) *client {
	r.started++
	c := &client{name: fmt.Sprint(role, "-", r.started), role: role, exited: make(chan struct{}), jobs: map[string]job{}}
	s := r.settings
	s.Role, s.Journal = role, filepath.Join(r.dir, c.name+".journal")
	s.TransportURL = r.rig.transportURLs[r.started%len(r.rig.transportURLs)]
	s.PackEvents = r.started%2 == 0
	text, err := json.Marshal(s)
	r.must(err)
	c.file, err = os.Create(s.Journal)
	r.must(err)
	c.tail.lines = bufio.NewReader(c.file)
	c.output = filepath.Join(r.dir, c.name+".log")
	output, err := os.Create(c.output)
	r.must(err)
	defer output.Close()

	self, err := os.Executable()
	r.must(err)
	c.cmd = exec.Command(self)
	c.cmd.Env = append(os.Environ(), settingsVariable+"="+string(text), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	c.cmd.Stdout, c.cmd.Stderr = output, output
	c.input, err = c.cmd.StdinPipe()
	r.must(err)
	r.must(c.cmd.Start())
	go func() {
		_ = c.cmd.Wait()
		close(c.exited)
	}()
	r.locked(func() { r.clients = append(r.clients, c) })
	return c
}

func (c *client) signal(s syscall.Signal) { _ = c.cmd.Process.Signal(s) }

func (c *client) hasExited() bool {
	select {
	case <-c.exited:
		return true
	default:
		return false
	}
}

// kill is kill -9.
func (r *round) kill(c *client) {
	r.locked(func() { c.leaving = true })
	c.signal(syscall.SIGKILL)
	<-c.exited
}

// stop asks clients to shut down, and waits until their journals have been read.
func (r *round) stop(clients ...*client) {
	for _, c := range clients {
		r.locked(func() { c.leaving = true })
		_ = c.input.Close()
	}
	for _, c := range clients {
		select {
		case <-c.exited:
		case <-time.After(patience):
			c.signal(syscall.SIGQUIT)
			<-c.exited
		}
		if !c.cmd.ProcessState.Success() {
			r.Fatal(c.obituary())
		}
	}
	r.locked(r.exchange)
}

func (c *client) obituary() string {
	return fmt.Sprintf("%s ended with %v:\n%s", c.name, c.cmd.ProcessState, c.lastOutput(16<<10))
}

func (c *client) lastOutput(limit int) []byte {
	output, _ := os.ReadFile(c.output)
	return output[max(0, len(output)-limit):]
}
