package nats

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/claimbus/claimbus/internal/natsconf"
)

// A delayed message is a schedule: it waits on a subject of its own, which no
// consumer reads, until the server moves it to one that the queue's consumer does.
// Both subjects say when it was due, so that Ready and Oldest are right even if
// the server was late.

const (
	scheduleHeader = "Nats-Schedule"
	targetHeader   = "Nats-Schedule-Target"
	// fewDelays is how many are listed all at once. Of more, only past hours are.
	fewDelays = 2000
)

func (t *Transport) schedule(msg *nats.Msg, queue string, due time.Time) {
	msg.Subject = fmt.Sprintf("%s%s.%d", t.names.waitingForHour(queue, due), rand.Text()[:16], due.Unix())
	msg.Header.Set(scheduleHeader, "@at "+due.UTC().Format(time.RFC3339Nano))
	msg.Header.Set(targetHeader, fmt.Sprint(t.names.due(queue), due.Truncate(time.Hour).Unix()))
}

// overdue lists the subjects of the messages that still wait, though they were due
// by a time. stream is a description of the queue's stream.
func (t *Transport) overdue(ctx context.Context, conn *natsconf.Conn, queue string, stream *jetstream.StreamInfo, by time.Time) ([]string, error) {
	starts := []string{t.names.waiting(queue)}
	if stream.State.NumSubjects > fewDelays {
		starts = nil
		// A day early, in case a sender's clock was behind.
		for at := stream.State.FirstTime.Add(-day).Truncate(day); at.Before(by.Truncate(day)); at = at.Add(day) {
			starts = append(starts, t.names.waitingForDay(queue, at))
		}
		for at := by.Truncate(day); !at.After(by); at = at.Add(time.Hour) {
			starts = append(starts, t.names.waitingForHour(queue, at))
		}
	}
	var subjects []string
	for _, start := range starts {
		info, err := countBySubject(ctx, conn, stream.Config.Name, start+">")
		if err != nil {
			return nil, err
		}
		for subject := range info.State.Subjects {
			if !dueTime(subject).After(by) {
				subjects = append(subjects, subject)
			}
		}
	}
	return subjects, nil
}

// reviveOverdue schedules again what should have fallen due a lease ago. The server
// tries to move a message once, and if it is full then, not again until it restarts.
func (t *Transport) reviveOverdue(ctx context.Context, conn *natsconf.Conn, queue string) error {
	stream := t.names.queueStream(queue)
	info, err := conn.StreamInfo(ctx, stream)
	if err != nil {
		return err
	}
	subjects, err := t.overdue(ctx, conn, queue, info, info.TimeStamp.Add(-t.lease))
	if err != nil {
		return err
	}
	for _, subject := range subjects {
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
		if err := publishOne(ctx, conn, msg); err != nil && !natsconf.HasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
			return err
		}
	}
	return nil
}
