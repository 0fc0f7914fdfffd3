package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus"
)

// typedMessage is the flags with which send sends a message other than a file.
type typedMessage struct {
	Type        nonEmpty `group:"Any message:" placeholder:"TYPE" help:"The name of its type, as its handler knows it."`
	Body        nonEmpty `group:"Any message:" placeholder:"FILE" help:"Its body. - is standard input."`
	ContentType nonEmpty `group:"Any message:" placeholder:"TYPE" help:"For a body that is not JSON."`
	Header      headers  `group:"Any message:" sep:"none" placeholder:"NAME=VALUE" help:"A header. Repeat it for more."`
	ID          nonEmpty `group:"Any message:" placeholder:"ID" help:"Its ID (default: a new UUID)."`
	Group       nonEmpty `group:"Any message:" placeholder:"KEY" help:"The group in which it keeps its order."`
}

func (m typedMessage) isTyped() bool {
	return m.Type+m.Body+m.ContentType+m.ID+m.Group != "" || len(m.Header) > 0
}

func (m typedMessage) options() (options []bus.SendOption, err error) {
	headers, err := m.Header.asMap()
	for name, value := range headers {
		options = append(options, bus.WithHeader(name, value))
	}
	if m.ID != "" {
		options = append(options, bus.WithID(string(m.ID)))
	}
	if m.Group != "" {
		options = append(options, bus.WithGroup(string(m.Group)))
	}
	return options, err
}

type sentMessage struct {
	ID   string `json:"id"`
	Type string `json:"type"`
	Size int64  `json:"size"`
}

func (c *sendCommand) sendTyped(ctx context.Context, env *cli.Env) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	m := ops.Message{Type: string(c.Type), ContentType: string(c.ContentType)}
	m.Body, err = readBody(string(c.Body))
	if err == nil {
		err = m.Check()
	}
	if err != nil {
		return fmt.Errorf("nothing was sent: --body: %w", err)
	}
	b, err := c.openBus(ctx, env)
	if err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(ctx, c.Wait.Duration)
	defer cancel()
	id, err := ops.Of(b).Send(waiting, c.Queue, m, options...)
	if err != nil && errors.Is(waiting.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("gave up after --wait %v: %w", c.Wait, err)
	} else if err != nil {
		return err
	}
	if sent := (sentMessage{id, m.Type, int64(len(m.Body))}); env.JSON {
		env.Out.JSON(sent)
	} else {
		env.Out.Line("sent %s (%s) as %s", sent.Type, cli.Bytes(sent.Size), sent.ID)
	}
	sweepEmbedded(ctx, env, b)
	return nil
}

// readBody reads a file, or standard input, that must fit in a message's memory.
func readBody(path string) ([]byte, error) {
	tooLarge := fmt.Errorf("a body can have %s at most", cli.Bytes(databus.DefaultMaxMemory))
	f := os.Stdin
	if path != stdinPath {
		opened, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		f = opened
	}
	if info, err := f.Stat(); err == nil && info.Size() > databus.DefaultMaxMemory {
		return nil, tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(f, databus.DefaultMaxMemory+1))
	if len(body) > databus.DefaultMaxMemory {
		return nil, tooLarge
	}
	return body, err
}
