package nats

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/claimbus/claimbus/internal/natsconf"
)

// A delayed message is a schedule: it waits on a subject of its own, which no
// consumer reads, until the server moves it to one that the queue's consumer does.
// Both subjects say when it was due, so that Ready and Oldest are right even if
// the server was late.

const (
	scheduleHeader = "Nats-Schedule"
	targetHeader   = "Nats-Schedule-Target"
)

func (t *Transport) schedule(msg *nats.Msg, queue string, due time.Time) {
	msg.Subject = fmt.Sprintf("%s%d.%s", t.names.waiting(queue), due.Unix(), rand.Text()[:16])
	msg.Header.Set(scheduleHeader, "@at "+due.UTC().Format(time.RFC3339Nano))
	msg.Header.Set(targetHeader, fmt.Sprint(t.names.due(queue), due.Truncate(time.Hour).Unix()))
}

// reviveOverdue schedules again what should have fallen due a lease ago. The server
// tries to move a message once, and if it is full then, not again until it restarts.
func (t *Transport) reviveOverdue(ctx context.Context, conn *natsconf.Conn, queue string) error {
	stream, waiting := t.names.queueStream(queue), t.names.waiting(queue)
	info, err := countBySubject(ctx, conn, stream, waiting+">")
	if err != nil {
		return err
	}
	for subject := range info.State.Subjects {
		if due, ok := timeIn(subject, waiting); !ok || info.TimeStamp.Sub(due) < t.lease {
			continue
		}
		old, err := nextStored(ctx, conn, stream, subject, 1)
		if err != nil {
			return err
		}
		if old == nil {
			continue
		}
		// It replaces the old one, unless that has moved meanwhile.
		msg := old.copyFor(subject)
		msg.Header.Set(nats.MsgIdHdr, rand.Text())
		msg.Header.Set(nats.ExpectedLastSubjSeqHdr, strconv.FormatUint(old.Seq, 10))
		if err := publishOne(ctx, conn, msg); err != nil {
			return err
		}
	}
	return nil
}
