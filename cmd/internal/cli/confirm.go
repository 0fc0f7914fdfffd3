package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
)

// Consent is the flags of a command that destroys data.
type Consent struct {
	DryRun bool `short:"n" help:"Only show what would go."`
	Yes    bool `short:"y" help:"Do not ask. Required without a terminal."`
}

// Confirm returns nil if the user agrees to the question.
func (c Consent) Confirm(ctx context.Context, question string) error {
	if c.Yes {
		return nil
	}
	if !IsTerminal(os.Stdin) {
		return Usagef("nothing was changed: there is no terminal to ask on, so pass --yes")
	}
	fmt.Fprintf(os.Stderr, "%s [y/N] ", Escape(question))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // no answer is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
	case <-ctx.Done():
		fmt.Fprintln(os.Stderr)
	}
	return errors.New("nothing was changed")
}
