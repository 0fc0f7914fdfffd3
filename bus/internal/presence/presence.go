// Package presence tells the store who is running, and which queues a sender has
// created, so that tools can tell a live reader from one that is retired or that
// never was.
//
// Nothing here is needed for a message or a blob to be safe. So it must stay cheap,
// and its failure must neither stop nor slow the work: errors are only logged.
package presence

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	// settling is the wait for the second sign, which is the first with rates.
	settling     = time.Minute
	writeTimeout = 30 * time.Second
	// lastTimeout is how long a write may hold up a process that is stopping.
	lastTimeout = time.Second
)

// DoctorPrefix starts the name of the queue for the doctor's round trip.
const DoctorPrefix = "claimbus-doctor-"

// Temporary reports whether a queue is the library's own, and goes with its process.
// Nothing is recorded of it.
func Temporary(queue string) bool {
	return strings.HasPrefix(queue, DoctorPrefix) || strings.HasPrefix(queue, transport.ReplyQueuePrefix)
}

// Look describes an instance as it is now. [Announce] adds the process and the rates.
type Look func(ctx context.Context) (ledger.Holder, ledger.Sign, error)

// Announce renews an instance's sign of life until ctx ends, and then marks it as stopped.
func Announce(ctx context.Context, records *ledger.Ledger, logger *slog.Logger, look Look) {
	a := announcer{records: records, look: look, started: time.Now().UTC()}
	defer a.release()
	var failure error
	for wait := settling; ctx.Err() == nil; wait = ledger.SignEvery {
		err := a.write(ctx, writeTimeout, false)
		if ctx.Err() != nil {
			break
		}
		failure = err
		if failure != nil {
			logger.Debug("claimbus: cannot write a sign of life", "error", failure)
		}
		_ = pause.For(ctx, wait)
	}
	if failure == nil { // a store that is down is not waited for
		_ = a.write(context.WithoutCancel(ctx), lastTimeout, true)
	}
}

type announcer struct {
	records *ledger.Ledger
	look    Look
	started time.Time
	slot    slot // zero until the first look
	last    ledger.Sign
	lastAt  time.Time
}

func (a *announcer) write(ctx context.Context, timeout time.Duration, stopped bool) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	holder, sign, err := a.look(ctx)
	if err != nil {
		return err
	}
	if holder != a.slot.holder {
		a.release()
		a.slot = takeSlot(holder)
	}
	sign.Host, _ = os.Hostname()
	sign.PID = os.Getpid()
	sign.Started = a.started
	sign.Stopped = stopped
	if seconds := time.Since(a.lastAt).Seconds(); !a.lastAt.IsZero() && seconds > 0 {
		sign.HandledRate = float64(sign.Handled-a.last.Handled) / seconds
		sign.FailedRate = float64(sign.Failed-a.last.Failed) / seconds
	}
	a.last = sign
	a.lastAt = time.Now()
	instance := databus.Digest(fmt.Appendf(nil, "%s %d %d", sign.Host, sign.PID, a.slot.number))
	return a.records.PutSign(ctx, holder, instance, sign)
}

// slot tells apart a holder's instances in one process. It is not random, so that
// a container which restarts replaces its sign, and is not counted twice.
type slot struct {
	holder ledger.Holder
	number int
}

var slotsInUse sync.Map

func takeSlot(holder ledger.Holder) slot {
	for number := 0; ; number++ {
		if _, taken := slotsInUse.LoadOrStore(slot{holder, number}, true); !taken {
			return slot{holder, number}
		}
	}
}

func (a *announcer) release() { slotsInUse.Delete(a.slot) }

// NoteCreated records that a sender has created a queue. It goes on for a moment
// after life has ended, since a command closes its bus right after its send.
func NoteCreated(life context.Context, records *ledger.Ledger, queue string) {
	if Temporary(queue) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(life), writeTimeout)
	defer cancel()
	defer context.AfterFunc(life, func() {
		_ = pause.For(ctx, lastTimeout)
		cancel()
	})()
	_ = records.NoteCreated(ctx, databus.Queue(queue))
}
