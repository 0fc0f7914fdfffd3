package main

import (
	"context"
	"errors"

	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type deadCommands struct {
	List    listCommand    `cmd:"" help:"List dead letters."`
	Show    showCommand    `cmd:"" help:"Show one letter, and restore its payload."`
	Analyze analyzeCommand `cmd:"" help:"Group dead letters by cause."`
	Replay  replayCommand  `cmd:"" help:"Send letters to their endpoints again."`
	Edit    editCommand    `cmd:"" help:"Correct one letter, and replay it."`
	Archive archiveCommand `cmd:"" help:"Put letters aside, to be deleted later."`
	Discard discardCommand `cmd:"" help:"Delete letters for good."`
}

type listCommand struct{ selection }

func (*listCommand) Help() string {
	return `Examples:

    claimbus dead list --endpoint billing --newer-than 2h
    claimbus dead list --state review --json`
}

func (c *listCommand) Run(ctx context.Context, env *cli.Env) error {
	filter, err := c.filter()
	if err != nil {
		return err
	}
	_, box, err := c.OpenLetters(ctx, env)
	if err != nil {
		return err
	}
	table, unseen, unreadable := newLetterTable(env.Out), c.unseen(), 0
	for letter, err := range box.List(ctx, filter) {
		unseen.saw(letter)
		switch {
		case isUnreadable(err):
			unreadable++
			env.Err.Line("unreadable: %s", err)
		case err != nil:
			table.Flush()
			return err
		case env.JSON:
			env.Out.JSON(letter)
		default:
			table.add(letter)
		}
	}
	if table.Flush() == 0 && unreadable == 0 && !env.JSON {
		env.Out.Line("No letters.")
	}
	return errors.Join(cli.Unreadable(unreadable), unseen.err())
}

func isUnreadable(err error) bool {
	_, ok := errors.AsType[*deadletter.UnreadableError](err)
	return ok
}

type letterTable struct{ *cli.Table }

func newLetterTable(out *cli.Printer) letterTable {
	return letterTable{out.Table("ID", "ENDPOINT", "TYPE", "STATE", "DIED", "ERROR")}
}

func (t letterTable) add(l deadletter.Letter) {
	if l.Time.IsZero() {
		t.Row(l.Key, "?", "?", "unreadable", "?", "")
		return
	}
	state := string(l.State)
	if !l.ArchivedUntil.IsZero() {
		state = "archived"
	}
	t.Row(l.ID, l.Queue, l.Type, state, cli.Ago(l.Time), shorten(l.Error, 80))
}

func shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most-1]) + "…"
	}
	return text
}

type analyzeCommand struct{ selection }

func (*analyzeCommand) Help() string {
	return `IDs, numbers and times in errors are masked, so that letters with one cause come together.

Examples:

    claimbus dead analyze
    claimbus dead analyze --endpoint billing --newer-than 1d --json`
}

func (c *analyzeCommand) Run(ctx context.Context, env *cli.Env) error {
	filter, err := c.filter()
	if err != nil {
		return err
	}
	_, box, err := c.OpenLetters(ctx, env)
	if err != nil {
		return err
	}
	analysis, err := box.Analyze(ctx, filter)
	if err != nil {
		return err
	}
	if env.JSON {
		env.Out.JSON(analysis)
	} else {
		env.Out.Analysis(analysis)
	}
	return cli.Unreadable(analysis.Unreadable)
}
