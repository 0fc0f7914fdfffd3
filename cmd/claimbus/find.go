package main

import (
	"context"
	"errors"
	"strings"

	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type findCommand struct {
	ID nonEmpty `arg:"" help:"The message's ID."`
	cli.Existing
}

func (*findCommand) Help() string {
	return `It lists every blob, takes no message, and exits with 1 if it finds no trace.

Examples:

    claimbus find order-1042
    claimbus find order-1042 --json`
}

func (c *findCommand) Run(ctx context.Context, env *cli.Env) error {
	cipher, err := env.Cipher()
	if err != nil {
		return err
	}
	system, err := c.OpenSystem(ctx, env, ops.Config{Cipher: cipher})
	if err != nil {
		return err
	}
	progress := newFolderProgress()
	found, err := system.Find(ctx, string(c.ID), progress.ofFolders)
	progress.clear()
	if err != nil {
		return err
	}
	if env.JSON {
		env.Out.JSON(found)
	} else {
		printFound(env.Out, found)
	}
	switch {
	case len(found.Errors) > 0:
		return errors.New("some records could not be read; encrypted ones need --keyset:\n" + strings.Join(found.Errors, "\n"))
	case !found.Any():
		return errors.New("found no trace")
	}
	return nil
}

func printFound(out *cli.Printer, f ops.Found) {
	for _, sentence := range f.Whereabouts {
		out.Line("%s", sentence)
	}
	section := func(rows int) {
		if rows > 0 {
			out.Line("")
		}
	}
	section(len(f.Blobs))
	blobs := out.Table("BLOB", "SIZE", "STORED", "KEPT AT LEAST UNTIL")
	for _, b := range f.Blobs {
		blobs.Row(b.Key, cli.Bytes(b.Size), cli.Time(b.Stored), cli.Time(b.Expires))
	}
	blobs.Flush()

	for _, a := range f.Attempts {
		section(len(a.Failures))
		attempts := out.Table("ENDPOINT", "ATTEMPT", "FAILED", "ERROR")
		for _, failure := range a.Failures {
			attempts.Row(a.Queue, failure.Attempt, cli.Time(failure.Time), shorten(failure.Error, 80))
		}
		attempts.Flush()
	}

	section(len(f.Letters))
	letters := newLetterTable(out)
	for _, l := range f.Letters {
		letters.add(l)
	}
	letters.Flush()

	section(len(f.Actions))
	actions := newActionTable(out)
	for _, a := range f.Actions {
		actions.add(a)
	}
	actions.Flush()
}
