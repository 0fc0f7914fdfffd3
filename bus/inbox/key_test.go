package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/inbox"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/transport"
)

// handled passes a message with the ID order-1042 through the middleware, and
// reports whether the handler ran.
func (f *fixture) handled(kind, topic string) (ran bool) {
	f.t.Helper()
	handle := f.Middleware(func(ctx context.Context, _ *bus.Incoming) error {
		ran = true
		return effect(ctx)
	})
	if err := handle(f.t.Context(), &bus.Incoming{Queue: "billing", ID: "order-1042", Type: kind, Topic: topic}); err != nil {
		f.t.Error(err)
	}
	return ran
}

func testTypesAndTopics(t *testing.T, open func() st.Database) {
	f := newFixture(t, open(), nil, inbox.Config{})
	for _, first := range []bool{true, false} {
		for _, m := range [][2]string{{"Placed", ""}, {"Shipped", ""}, {"Placed", "eu"}, {"Placed", "us"}, {"Placede", "u"}, {"", ""}} {
			if f.handled(m[0], m[1]) != first {
				t.Errorf("%q: handled is not %v", m, first)
			}
		}
	}
}

func testConcurrentTypes(t *testing.T, open func() st.Database) {
	db := open()
	processes := []*fixture{newFixture(t, db, nil, inbox.Config{}), newFixture(t, db, nil, inbox.Config{})}
	var deliveries sync.WaitGroup
	for i := range 24 {
		deliveries.Go(func() { processes[i%2].handled(fmt.Sprint("Type", i/3), "") })
	}
	deliveries.Wait()
	processes[0].want("effects", 8)
}

// testRowsWithoutAType plays a program that records the endpoint and ID alone.
func testRowsWithoutAType(t *testing.T, open func() st.Database) {
	db := open()
	tomorrow, yesterday := "now() + interval '1 day'", "now() - interval '1 day'"
	if db.Kind == inbox.SQLite {
		tomorrow, yesterday = "(unixepoch() + 86400) * 1000", "(unixepoch() - 86400) * 1000"
	}
	handledWithoutType := func() bool {
		result, err := db.Exec("INSERT INTO claimbus_inbox VALUES ('billing', $1, "+tomorrow+") ON CONFLICT DO NOTHING", []byte("order-1042"))
		st.Must(t, err)
		n, _ := result.RowsAffected()
		return n > 0
	}
	f := newFixture(t, db, nil, inbox.Config{})
	if !f.handled("Placed", "") || handledWithoutType() {
		t.Error("the other program repeats what this one handled")
	}

	// A cleaner has got as far as the ID's row, and then the other program handles Shipped.
	db.Do(t, "UPDATE claimbus_inbox SET expires_at = "+yesterday+"; DELETE FROM claimbus_inbox WHERE endpoint = 'billing'")
	if !handledWithoutType() || f.handled("Shipped", "") {
		t.Error("this program repeats what the other handled")
	}

	// A cleaner took the type's row first.
	db.Do(t, "UPDATE claimbus_inbox SET expires_at = "+yesterday+"; DELETE FROM claimbus_inbox WHERE endpoint = ''")
	if !f.handled("Paid", "") || f.handled("Paid", "") || handledWithoutType() {
		t.Error("an expired row changes the outcome")
	}
}

func testNoID(t *testing.T, open func() st.Database) {
	broker := st.NewBroker()
	b := st.Open(t, bus.Config{Transport: broker})
	f := newFixture(t, open(), b, inbox.Config{Key: func(m *bus.Incoming) string { return m.Headers["order"] }})
	ep := b.Endpoint("billing", bus.EndpointConfig{Middleware: []bus.HandleMiddleware{f.Middleware}, Backoff: []time.Duration{time.Hour}})
	bus.Handle(ep, func(ctx context.Context, _ *bus.Message[st.Order]) error { return effect(ctx) })
	st.Must(t, ep.Declare(t.Context()))
	st.Background(t, ep.Run)

	long := strings.Repeat("x", 10_000)
	for _, order := range []string{"7", "7", long + "a", long + "a", long + "b", ""} {
		foreign := transport.Envelope{ContentType: "application/json", Headers: map[string]string{"order": order}, Body: []byte(`{"N":1}`)}
		errs := make([]error, 1)
		broker.Send(t.Context(), transport.Address{Name: "billing"}, []transport.Outgoing{{Envelope: foreign}}, errs)
		st.Must(t, errors.Join(errs...))
	}
	var letter deadletter.Letter
	st.Eventually(t, "every message has ended", func() bool {
		for l, err := range deadletter.Of(b).List(t.Context(), deadletter.Filter{}) {
			st.Must(t, err)
			letter = l
		}
		return letter.Error != "" && ep.Stats().Handled == 5
	})
	f.want("effects", 3)
	for _, advice := range []string{"message ID", "IDHeader", "Config.Key"} {
		if !strings.Contains(letter.Error, advice) {
			t.Errorf("%q does not mention %s", letter.Error, advice)
		}
	}
}

func testBatchesOfOtherTypes(t *testing.T, open func() st.Database) {
	type Shipped struct{ N int }
	f := newFixture(t, open(), nil, inbox.Config{})
	ep := f.bus.Endpoint("billing", bus.EndpointConfig{Middleware: []bus.HandleMiddleware{f.Middleware}})
	bus.HandleRaw(ep, func(ctx context.Context, _ *bus.Message[[]byte]) error { return effect(ctx) })
	st.Background(t, ep.Run)
	for _, item := range []any{st.Order{}, Shipped{}, Shipped{}} {
		st.Must(t, st.Sent(f.bus.SendBatch(t.Context(), "billing", []any{item}, bus.WithID("order-1042"))))
	}
	st.Eventually(t, "all three are settled", func() bool { return ep.Stats().Handled == 3 })
	f.want("effects", 2)
}
