// Package cli is what the commands share: parsing, exit codes, safe output,
// and opening the transport and the store.
//
// A command works with an [Env], which opens what the flags name and closes it when
// the command ends. Text from a message, a store or a broker must go through
// [Escape] on its way to a terminal, and errors through [Redact].
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
)

// Exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

// Flags are those that every command takes.
type Flags struct {
	Transport string           `env:"CLAIMBUS_TRANSPORT" placeholder:"URL" group:"Common flags:" help:"The broker: amqp[s]://, kafka://, nats://, sqs://, azqueue://, azservicebus://, postgres:// or sqlite://."`
	Store     string           `env:"CLAIMBUS_STORE" placeholder:"URL" group:"Common flags:" help:"The blob store: a folder, s3://, azblob://, gs://, nats://, ftp[s]://, sftp://, postgres:// or sqlite://."`
	Keyset    string           `env:"CLAIMBUS_KEYSET" placeholder:"FILE" group:"Common flags:" help:"The keyset that encrypts messages, blobs and dead letters."`
	JSON      bool             `group:"Common flags:" help:"Print JSON, one value a line."`
	Version   kong.VersionFlag `group:"Common flags:" help:"Print the version."`
}

// Program describes a command.
type Program struct {
	Name, Description string
	// Version is from the linker. If empty, the module's version is used.
	Version string
	// Grammar is a kong grammar that embeds Flags. The chosen command's Run
	// method may take a context.Context and an *Env.
	Grammar any
	Flags   *Flags
}

// Main runs the program on the process's arguments, and returns its exit code.
func (p Program) Main() int {
	parser := kong.Must(p.Grammar, kong.Name(p.Name), kong.Description(p.Description),
		kong.Vars{"version": p.Name + " " + p.version()},
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}))
	args := os.Args[1:]
	command, err := parser.Parse(args)
	if err != nil {
		return p.fail(Usagef("%s", withoutURLs(err.Error(), args)))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	env := newEnv(*p.Flags)
	command.BindTo(ctx, (*context.Context)(nil))
	err = command.Run(env)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errors.New(strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted"))
	}
	return p.fail(errors.Join(err, env.close(), env.Out.err))
}

func (p Program) version() string {
	built := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		built = info.Main.Version
	}
	return cmp.Or(p.Version, built, "(devel)")
}

func (p Program) fail(err error) int {
	if err == nil {
		return 0
	}
	fmt.Fprintf(os.Stderr, "%s: %s\n", p.Name, Indent(Redact(err.Error()), "  "))
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintln(os.Stderr, "Add --help for usage and examples.")
		return exitUsage
	}
	return exitFailure
}

type usageError struct{ error }

// Usagef returns an error for which the program exits with 2.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }
