// Command claimbus sends and receives files of any size through a queue, and has
// the tools for whoever is on call.
package main

import (
	"os"

	"github.com/claimbus/claimbus/cmd/internal/cli"
)

var version string // set by -ldflags "-X main.version=..."

const description = `Send files of any size through a queue, and look after a claimbus deployment.

With no --transport and no --store, both are in your state folder, and there is nothing to set up.
Exit codes: 0 for success, 1 for failure, 2 for wrong usage.

Examples:

    claimbus send scans big.iso
    claimbus receive scans --out inbox --count 1
    claimbus status --store s3://bucket/prefix
    claimbus dead analyze --store s3://bucket/prefix`

type commands struct {
	cli.Flags

	Send        sendCommand        `cmd:"" help:"Send files, or any message, to a queue."`
	Receive     receiveCommand     `cmd:"" help:"Write a queue's files to a folder."`
	Unsubscribe unsubscribeCommand `cmd:"" help:"Stop a topic's events from reaching a queue."`
	Dead        deadCommands       `cmd:"" help:"Work with dead letters."`
	Erase       eraseCommand       `cmd:"" help:"Delete all that the store has of some messages, now."`
	Marks       marksCommands      `cmd:"" help:"Work with the marks that keep blobs for readers."`
	Keys        keysCommands       `cmd:"" help:"Make and rotate encryption keys."`
	Console     consoleCommand     `cmd:"" help:"Serve the web console."`
	Status      statusCommand      `cmd:"" help:"Show backlogs, dead letters, stored bytes and the janitor's last run."`
	Queues      queuesCommand      `cmd:"" help:"Show what is in each queue, and who reads it."`
	Usage       usageCommand       `cmd:"" help:"Show what fills the store, and when it will be freed."`
	Find        findCommand        `cmd:"" help:"Find a message by its ID."`
	Actions     actionsCommand     `cmd:"" help:"Show who replayed, edited, archived, discarded or erased what."`
	Doctor      doctorCommand      `cmd:"" help:"Make a round trip, and check permissions and settings."`
	Topology    topologyCommand    `cmd:"" help:"Print what to create on a broker where the bus may not."`
}

func main() {
	var grammar commands
	os.Exit(cli.Program{Name: "claimbus", Description: description, Version: version, Grammar: &grammar, Flags: &grammar.Flags}.Main())
}
