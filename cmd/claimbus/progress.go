package main

import (
	"fmt"
	"os"
	"time"

	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

// folderProgress shows how far a long listing is: on a terminal in one line, and
// elsewhere in a line now and then. A short one shows nothing.
type folderProgress struct {
	terminal bool
	next     time.Time
	drawn    bool
}

func newFolderProgress() *folderProgress {
	p := &folderProgress{terminal: showsProgress()}
	p.next = time.Now().Add(p.pause())
	return p
}

func (p *folderProgress) pause() time.Duration {
	if p.terminal {
		return 200 * time.Millisecond
	}
	return time.Minute
}

func (p *folderProgress) ofUsage(u ops.Usage) {
	p.show(fmt.Sprintf("Read %d of %d folders: %s so far", u.FoldersRead, u.Folders, cli.Amount(u.Blobs, "blob")))
}

func (p *folderProgress) ofFolders(read, folders int) {
	p.show(fmt.Sprintf("Read %d of %d folders", read, folders))
}

const clearLine = "\r\x1b[K"

func (p *folderProgress) show(text string) {
	if time.Now().Before(p.next) {
		return
	}
	p.next = time.Now().Add(p.pause())
	if p.terminal {
		p.drawn = true
		fmt.Fprint(os.Stderr, clearLine+text)
	} else {
		fmt.Fprintln(os.Stderr, text)
	}
}

func (p *folderProgress) clear() {
	if p.drawn {
		fmt.Fprint(os.Stderr, clearLine)
	}
}
