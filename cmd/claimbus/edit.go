package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type editCommand struct {
	Letter       string       `arg:"" help:"A message ID, or a letter's key."`
	Endpoint     nonEmpty     `placeholder:"QUEUE" help:"The endpoint, if the message died at several."`
	Body         nonEmpty     `placeholder:"FILE" help:"The new body. - is standard input."`
	Header       headers      `sep:"none" placeholder:"NAME=VALUE" help:"Set a header. Repeat it for more."`
	RemoveHeader []string     `sep:"none" placeholder:"NAME" help:"Remove a header. Repeat it for more."`
	Keep         cli.Duration `placeholder:"D" default:"30d" help:"How long the original stays in the archive (default: ${default})."`
	DryRun       bool         `short:"n" help:"Only check the edit."`
	cli.Existing
}

func (*editCommand) Help() string {
	return `The message goes to the endpoint where it died, with the same ID, and the original is archived.
Start from the body.json of dead show --out. A stream is kept where "" still stands in its place.

Examples:

    claimbus dead show order-1042 --out fix
    claimbus dead edit order-1042 --body fix/body.json
    claimbus dead edit order-1042 --header tenant=acme --remove-header region`
}

func (c *editCommand) Validate() error {
	if c.Body == "" && len(c.Header)+len(c.RemoveHeader) == 0 {
		return errors.New("give --body, --header or --remove-header; dead replay sends a letter as it is")
	}
	return nil
}

func (c *editCommand) Run(ctx context.Context, env *cli.Env) error {
	set, err := c.Header.asMap()
	if err != nil {
		return err
	}
	store, box, err := c.OpenLetters(ctx, env)
	if err != nil {
		return err
	}
	m, err := readLetter(ctx, box, c.Letter, c.Endpoint)
	if err != nil {
		return err
	}
	edit, err := c.edit(m.UserHeaders(), set)
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	outcome := "would be corrected and replayed"
	var via *bus.Bus
	if !c.DryRun {
		outcome = "corrected and replayed"
		via, err = connect(ctx, env, store, 0)
		if err != nil {
			return err
		}
	}
	result, err := box.Edit(ctx, via, m.Key, edit, deadletter.Options{DryRun: c.DryRun})
	env.Err.Unrecorded(result)
	switch {
	case err != nil:
		return err
	case env.JSON:
		env.Out.JSON(changedLetter{m.Letter, outcome, ""})
	default:
		env.Out.Line("%s %s to %s", m.ID, outcome, m.Queue)
	}
	return nil
}

// edit matches headers' names in any letter case, as --header does in a selection.
// One that is there keeps its spelling, since that is what its handler looks up.
func (c *editCommand) edit(headers, set map[string]string) (e deadletter.Edit, err error) {
	for _, unwanted := range c.RemoveHeader {
		before := len(headers)
		maps.DeleteFunc(headers, func(name, _ string) bool { return strings.EqualFold(name, unwanted) })
		if len(headers) == before {
			return e, fmt.Errorf("the message has no header %q", unwanted)
		}
	}
	for name, value := range set {
		headers[spelling(headers, name)] = value
	}
	e = deadletter.Edit{Headers: headers, Keep: c.Keep.Duration}
	if c.Body != "" {
		e.Body, err = readBody(string(c.Body))
	}
	return e, err
}

func spelling(headers map[string]string, name string) string {
	if _, exact := headers[name]; exact {
		return name
	}
	for known := range headers {
		if strings.EqualFold(known, name) {
			return known
		}
	}
	return name
}
