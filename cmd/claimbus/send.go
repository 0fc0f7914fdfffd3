package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus"
)

const stdinPath = "-"

type sendCommand struct {
	Queue          string       `arg:"" help:"The queue, which is created if it is missing."`
	Files          []string     `arg:"" optional:"" name:"file" help:"The files, of any size. - is standard input."`
	Name           string       `help:"The name to send the one file under. Required with -."`
	MaxMessageSize cli.Size     `placeholder:"SIZE" help:"The most to give the broker in one message (default: its limit, up to 1MiB)."`
	Retention      cli.Duration `placeholder:"D" help:"The least time for which the store keeps a file (default: 14d)."`
	Wait           cli.Duration `placeholder:"D" default:"1m" help:"How long to wait for a broker that is down (default: ${default})."`
	NoDeclare      bool         `help:"Create nothing on the broker."`
	typedMessage
}

func (*sendCommand) Help() string {
	return `Each file is one message. It is reported once the broker and the store have it durably.

Examples:

    claimbus send scans scan-1.tiff scan-2.tiff
    claimbus send scans big.iso --max-message-size 64KiB --retention 30d
    pg_dump shop | claimbus send backups - --name shop.sql
    claimbus send orders --type PlaceOrder --body order.json --header tenant=acme`
}

func (c *sendCommand) Validate() error {
	switch {
	case c.isTyped() && (c.Type == "" || c.Body == ""):
		return errors.New("a message other than a file needs both --type and --body")
	case c.isTyped() && (len(c.Files) > 0 || c.Name != ""):
		return errors.New("give either files, or --type and --body")
	case !c.isTyped() && len(c.Files) == 0:
		return errors.New("name the files to send, or give --type and --body")
	case c.Name != "" && len(c.Files) > 1:
		return errors.New("--name takes one file")
	case c.Name == "" && slices.Contains(c.Files, stdinPath):
		return errors.New("standard input needs a --name")
	case c.MaxMessageSize.Bytes != 0 && c.MaxMessageSize.Bytes < bus.MinMessageSize:
		return fmt.Errorf("--max-message-size must be at least %s", cli.Bytes(bus.MinMessageSize))
	case c.Retention.Duration > databus.MaxRetention:
		return errors.New("--retention can be a century at most")
	}
	return nil
}

func (c *sendCommand) Run(ctx context.Context, env *cli.Env) error {
	if c.isTyped() {
		return c.sendTyped(ctx, env)
	}
	// A typo in the last name must not leave the job half done.
	for _, path := range c.Files {
		if err := checkSource(path); err != nil {
			return fmt.Errorf("nothing was sent: %w", err)
		}
	}
	b, err := c.openBus(ctx, env)
	if err != nil {
		return err
	}
	for i, path := range c.Files {
		result, err := c.send(ctx, b, path)
		if err != nil {
			return fmt.Errorf("%s (file %d of %d): %w", cli.Escape(path), i+1, len(c.Files), err)
		}
		if env.JSON {
			env.Out.JSON(result)
		} else {
			env.Out.Line("sent %s (%s, %s) as %s", result.Name, cli.Bytes(result.Size), result.Carried, result.ID)
		}
	}
	sweepEmbedded(ctx, env, b)
	return nil
}

func (c *sendCommand) openBus(ctx context.Context, env *cli.Env) (*bus.Bus, error) {
	return env.OpenBus(ctx, bus.Config{
		MaxMessageSize: int(min(c.MaxMessageSize.Bytes, math.MaxInt32)), Retention: c.Retention.Duration, NoDeclare: c.NoDeclare,
	})
}

func checkSource(path string) error {
	if path == stdinPath {
		return nil
	}
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%q is a folder: send its files, or pipe in an archive of it", path)
	case !info.Mode().IsRegular():
		return nil // opening a pipe would wait for its writer
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return f.Close()
}

type sentFile struct {
	ID      string `json:"id"`
	Name    string `json:"name"`
	Size    int64  `json:"size"`
	Carried string `json:"carried"` // inline, compressed or stored
}

func (c *sendCommand) send(ctx context.Context, b *bus.Bus, path string) (sentFile, error) {
	name := strings.ToValidUTF8(cmp.Or(c.Name, filepath.Base(path)), "_")
	data, done, err := openSource(path, name)
	if err != nil {
		return sentFile{}, err
	}
	var report databus.Report
	pending := b.SendAsync(ctx, c.Queue, file{Name: name, Data: data}, bus.WithReport(&report))
	done()

	// The upload is over, so only the broker is timed. Closing the bus ends the send.
	waiting, stop := context.WithTimeout(ctx, c.Wait.Duration)
	defer stop()
	defer context.AfterFunc(waiting, func() { _ = b.Close() })()
	id, err := pending.Wait(context.WithoutCancel(ctx))
	if err != nil && errors.Is(waiting.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("gave up after --wait %v: %w", c.Wait, err)
	}
	result := sentFile{ID: id, Name: name, Size: data.Size(), Carried: "inline"}
	if len(report.Moved) > 0 {
		result.Carried = "stored"
	} else if report.Compressed {
		result.Carried = "compressed"
	}
	return result, err
}

// openSource returns a Blob whose Size is right after it was sent.
func openSource(path, name string) (data databus.Blob, done func(), err error) {
	f := os.Stdin
	if path != stdinPath {
		info, err := os.Stat(path)
		if err != nil {
			return data, nil, err
		}
		if info.Mode().IsRegular() && info.Size() > 0 {
			// Unlike a stream, it can be uploaded in parallel, and again after a failure.
			draw, clearBar := progressBar(name, info.Size())
			return databus.FromFileWithProgress(path, draw), clearBar, nil
		}
		f, err = os.Open(path)
		if err != nil {
			return data, nil, err
		}
	}
	r, clearBar := withProgress(f, name, -1)
	return databus.FromReader(r), func() { clearBar(); _ = f.Close() }, nil
}
