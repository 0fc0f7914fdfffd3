package main

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
)

// file is the message of send and receive.
type file struct {
	Name string       `json:"name"`
	Data databus.Blob `json:"data"`
}

func (file) MessageType() string { return "claimbus.File" }

// sweepEmbedded does the janitor's work on the default store, for which nobody
// has scheduled one.
func sweepEmbedded(ctx context.Context, env *cli.Env, b *bus.Bus) {
	if !env.Embedded {
		return
	}
	probeErr := probeQueues(ctx, b)
	_, err := janitor.Sweep(ctx, b.Store(), janitor.Config{})
	if err = errors.Join(probeErr, err); err != nil && ctx.Err() == nil {
		env.Logger.Warn("cannot delete expired files from the store", "error", err)
	}
}

// probeQueues moves the marks of empty queues, as their endpoints would. A queue
// that was used once has none running.
func probeQueues(ctx context.Context, b *bus.Bus) error {
	marks, err := ledger.Of(b.DataBus()).Marks(ctx, "")
	for _, m := range marks {
		queue, named := queueName(databus.Destination(m.Holder))
		if !named {
			continue
		}
		now := time.Now()
		if ready, readyErr := b.Transport().Ready(ctx, queue); readyErr == nil && ready == 0 {
			err = errors.Join(err, ledger.Of(b.DataBus()).SawEmpty(ctx, m.Destination, m.Holder, now))
		}
	}
	return err
}

func showsProgress() bool { return cli.IsTerminal(os.Stderr) }

// progressBar returns what draws a bar on a terminal, until done is called.
// Elsewhere draw is nil. size is -1 if unknown.
func progressBar(name string, size int64) (draw func(bytes int64), done func()) {
	if !showsProgress() {
		return nil, func() {}
	}
	if size <= 0 {
		size = -1 // files in /proc say zero
	}
	const nameWidth = 20 // a line that wraps cannot be redrawn
	bar := progressbar.NewOptions64(size,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(shorten(cli.Escape(name), nameWidth)),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionShowTotalBytes(false), progressbar.OptionFullWidth(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	// A failure to draw must not fail the transfer.
	return func(bytes int64) { _ = bar.Set64(bytes) }, func() { _ = bar.Finish() }
}

// withProgress draws a [progressBar] while r is read.
func withProgress(r io.Reader, name string, size int64) (counted io.Reader, done func()) {
	draw, done := progressBar(name, size)
	if draw == nil {
		return r, done
	}
	return io.TeeReader(r, &barWriter{draw: draw}), done
}

type barWriter struct {
	draw  func(bytes int64)
	bytes int64
}

func (w *barWriter) Write(p []byte) (int, error) {
	w.bytes += int64(len(p))
	w.draw(w.bytes)
	return len(p), nil
}
