package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/bus/transport"
)

type answer struct {
	Attempt        int
	Queue, Refusal string
}

func testReplyFollowsCommit(t *testing.T, open func() st.Database) {
	ctx, db, b := t.Context(), open(), st.Open(t, bus.Config{Transport: st.NewBroker()})
	box, err := outbox.New(ctx, b, db.DB, db.Kind, outbox.Config{Poll: 20 * time.Millisecond})
	st.Must(t, err)
	in, err := inbox.New(ctx, b, db.DB, db.Kind, inbox.Config{Outbox: box})
	st.Must(t, err)
	ep := b.Endpoint("work", bus.EndpointConfig{Backoff: []time.Duration{0}, Middleware: []bus.HandleMiddleware{in.Middleware}})
	bus.Handle(ep, func(ctx context.Context, m *bus.Message[st.Order]) error {
		_, refusal := bus.Request[answer](ctx, b, "work", m.Body)
		if err := m.Reply(ctx, answer{m.Attempt, m.ReplyTo, fmt.Sprint(refusal)}); err != nil || m.Attempt > 1 {
			return err
		}
		return errors.New("roll back")
	})
	st.Background(t, ep.Run)
	stopRelay := st.Background(t, box.Relay)

	got, err := bus.Request[answer](ctx, b, "work", st.Order{})
	st.Must(t, err)
	if got.Attempt != 2 || !strings.Contains(got.Refusal, "transaction") {
		t.Errorf("got %+v", got)
	}
	relayed := func() bool {
		backlogs, err := box.Backlogs(ctx)
		return err == nil && len(backlogs) == 0
	}
	st.Eventually(t, "the row is gone", relayed)
	stopRelay()

	// A relay of version 1 forwards a row to "queue NAME", and declares that queue.
	gone, tx := transport.NewReplyQueue(), db.Open(t)
	st.Must(t, b.Reply(box.Within(ctx, tx), bus.ReplyAddress{Queue: gone, Token: "late"}, answer{}))
	st.Must(t, tx.Commit())
	var frame []byte
	st.Must(t, db.QueryRowContext(ctx, "SELECT frame FROM claimbus_outbox_messages").Scan(&frame))
	row, _, err := transport.Unframe(frame)
	if err != nil || row.Headers["claimbus-to"] != "reply "+gone {
		t.Errorf("the row has the headers %q, %v", row.Headers, err)
	}
	st.Background(t, box.Relay)
	st.Eventually(t, "the late reply is dropped", relayed)
	if _, err := b.Transport().Ready(ctx, gone); !errors.Is(err, transport.ErrNoRoute) {
		t.Errorf("the queue of a caller that has gone: %v", err)
	}
}
