package main

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/cli"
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
	if _, err := janitor.Sweep(ctx, b.Store(), janitor.Config{}); err != nil && ctx.Err() == nil {
		env.Logger.Warn("cannot delete expired files from the store", "error", err)
	}
}

func showsProgress() bool { return cli.IsTerminal(os.Stderr) }

// withProgress draws a bar on a terminal while r is read, until done is called.
// size is -1 if unknown.
func withProgress(r io.Reader, name string, size int64) (counted io.Reader, done func()) {
	if !showsProgress() {
		return r, func() {}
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
	return io.TeeReader(r, barWriter{bar}), func() { _ = bar.Finish() }
}

// barWriter keeps a failure to draw from failing the transfer.
type barWriter struct{ bar *progressbar.ProgressBar }

func (w barWriter) Write(p []byte) (int, error) {
	_ = w.bar.Add(len(p))
	return len(p), nil
}
