package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type receiveCommand struct {
	Queue            string `arg:"" help:"The queue, which is created if it is missing."`
	Out              string `required:"" placeholder:"DIR" help:"The folder to write to, which is created if it is missing."`
	Count            *int   `placeholder:"N" help:"Stop after N files (default: run until interrupted)."`
	DeadLetterOthers bool   `help:"Make a dead letter of a message that is not a file, and go on."`
	NoDeclare        bool   `help:"Create nothing on the broker."`
}

func (*receiveCommand) Help() string {
	return `A file gets its name once it is whole, verified and on disk, and only then leaves the queue.
Nothing is overwritten: another file of the same name becomes "NAME (2).EXT".

Examples:

    claimbus receive scans --out inbox
    claimbus receive backups --out /srv/backups --count 1 --json`
}

func (c *receiveCommand) Validate() error {
	if c.Count != nil && *c.Count < 1 {
		return errors.New("--count must be at least 1")
	}
	return nil
}

// abandonAfter is how long a file gets to finish once the command has to stop.
// One that does not goes back to the queue, with no attempt counted.
const abandonAfter = 100 * time.Millisecond

func (c *receiveCommand) Run(ctx context.Context, env *cli.Env) error {
	out, err := openInbox(c.Out)
	if err != nil {
		return fmt.Errorf("cannot write to --out: %w", err)
	}
	b, err := env.OpenBus(ctx, bus.Config{NoDeclare: c.NoDeclare, ShutdownTimeout: abandonAfter})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	r := &receiver{receiveCommand: c, env: env, inbox: out, running: running, stop: stop}
	// One at a time keeps the queue's order, and the count exact.
	r.endpoint = b.Endpoint(c.Queue, bus.EndpointConfig{Concurrency: 1, MaxPrefetch: 1})
	bus.Handle(r.endpoint, r.handleFile)
	bus.HandleRaw(r.endpoint, r.handleOther)
	if showsProgress() {
		env.Err.Line("Waiting for files on %s. Ctrl-C stops.", c.Queue)
	}
	err = r.endpoint.Run(running)

	r.mu.Lock() // an abandoned handler may still be removing its partial file
	defer r.mu.Unlock()
	if err != nil {
		return err
	}
	if c.Count != nil && r.written < *c.Count {
		return fmt.Errorf("interrupted after %d of %s", r.written, cli.Count(*c.Count, "file"))
	}
	sweepEmbedded(ctx, env, b)
	return nil
}

type receiver struct {
	*receiveCommand
	env      *cli.Env
	inbox    *inbox
	endpoint *bus.Endpoint
	running  context.Context
	stop     context.CancelFunc

	mu      sync.Mutex // held by the running handler
	written int
}

type receivedFile struct {
	ID      string `json:"id"`
	Name    string `json:"name"` // as sent
	Path    string `json:"path"`
	Size    int64  `json:"size"`
	Existed bool   `json:"existed"` // with the same content
}

func (r *receiver) handleFile(ctx context.Context, m *bus.Message[file]) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	data, err := m.Body.Data.Open(ctx)
	if err != nil {
		return err
	}
	result := receivedFile{ID: m.ID, Name: m.Body.Name, Size: m.Body.Data.Size()}
	source := &watchedReader{ctx: ctx, reader: data}
	counted, clearBar := withProgress(source, result.Name, result.Size)
	result.Path, result.Existed, err = r.inbox.save(result.Name, counted)
	clearBar()
	if source.err != nil {
		return source.err // the message's or the store's fault, which the bus deals with
	}
	if err != nil {
		return bus.HandBack(fmt.Errorf("cannot write %q, so it stays on the queue: %w", result.Name, err))
	}

	switch {
	case r.env.JSON:
		r.env.Out.JSON(result)
	case result.Existed:
		r.env.Out.Line("already had %s (%s)", result.Path, cli.Bytes(result.Size))
	default:
		r.env.Out.Line("received %s (%s)", result.Path, cli.Bytes(result.Size))
	}
	r.written++
	if r.Count != nil && r.written == *r.Count {
		r.endpoint.Pause()
		go r.stopOnceSettled()
	}
	return nil
}

// handleOther keeps a mistyped queue name from using up the attempts of a
// service's messages.
func (r *receiver) handleOther(_ context.Context, m *bus.Message[[]byte]) error {
	err := fmt.Errorf("message %q has the type %q, and is not a file from claimbus send", m.ID, m.Type)
	if r.DeadLetterOthers {
		return bus.Permanent(err)
	}
	return bus.HandBack(fmt.Errorf("%w; it stays on the queue: check the queue's name, or pass --dead-letter-others", err))
}

// stopOnceSettled gives the last acknowledgement all the time that it needs.
func (r *receiver) stopOnceSettled() {
	defer r.stop()
	_ = r.endpoint.Drain(r.running) // fails only if the command is stopping anyway
}

// watchedReader tells a failure to read from a failure to write.
type watchedReader struct {
	ctx    context.Context
	reader io.Reader
	err    error
}

func (w *watchedReader) Read(p []byte) (n int, err error) {
	if err = w.ctx.Err(); err == nil {
		n, err = w.reader.Read(p)
	}
	if err != nil && err != io.EOF { //nolint:errorlint // only the bare value is a clean end
		w.err = err
	}
	return n, err
}
