package ledger

import (
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
)

var orders = databus.Queue("orders")

func on(broker string) Reader { return Reader{Holder(orders), Broker{ID: broker}} }

func catchUp(t *testing.T, l *Ledger, r Reader) {
	t.Helper()
	for probe := range 1 + Confirmations {
		at := sampleTime.Add(time.Duration(probe) * ConfirmAfter)
		must(t, l.MoveMark(t.Context(), orders, r, Probe{Made: at, CaughtUp: at}))
	}
}

func behind(t *testing.T, l *Ledger) (n int) {
	t.Helper()
	marks, err := l.Marks(t.Context(), orders)
	must(t, err)
	for _, m := range marks {
		if m.CaughtUp.IsZero() {
			n++
		}
	}
	return n
}

func TestAMarkMovesOnlyOnItsBroker(t *testing.T) {
	for name, test := range map[string]struct {
		senders  []string
		endpoint string
		behind   int
	}{
		"one broker":                     {[]string{"a/1"}, "a/1", 0},
		"another broker came first":      {[]string{"b/1"}, "a/1", 1},
		"another broker came second":     {[]string{"a/1", "a/2"}, "a/1", 1},
		"an ID that starts like another": {[]string{"a/1"}, "a/12", 1},
		"a sender that knows less":       {[]string{"a", "a/1", "a"}, "a/1", 0},
		"the same, on the second broker": {[]string{"b/1", "a"}, "a/1", 1},
		"an endpoint that knows less":    {[]string{"a/1"}, "a", 1},
		"an endpoint that is denied":     {[]string{"a/1"}, "a/", 0},
		"the same, after another":        {[]string{"b/1", "a/"}, "a/", 1},
		"a sender that is denied":        {[]string{"b/1", "a/"}, "a/1", 1},
		"a sender that cannot tell":      {[]string{""}, "a/1", 0},
		"the same, after another broker": {[]string{"a/1", ""}, "a/1", 0},
		"an endpoint that cannot tell":   {[]string{"a/1"}, "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			l := New(memstore.New(), nil)
			for _, broker := range test.senders {
				must(t, l.ClaimMark(t.Context(), orders, on(broker)))
			}
			catchUp(t, l, on(test.endpoint))
			equal(t, "marks that did not move", behind(t, l), test.behind)
		})
	}
}

func TestMovingToANewBroker(t *testing.T) {
	ctx, l := t.Context(), New(memstore.New(), nil)
	must(t, l.ClaimMark(ctx, orders, on("old")))
	catchUp(t, l, on("new"))
	for broker, other := range map[string]string{"old": "new", "new": "old"} {
		namesakes, err := l.Namesakes(ctx, orders, on(broker))
		must(t, err)
		if len(namesakes) != 1 || namesakes[0].Broker.ID != other {
			t.Errorf("%s has the namesakes %v", broker, namesakes)
		}
	}
	must(t, l.ForgetReader(ctx, orders, on("old")))
	equal(t, "behind once the old broker is forgotten", behind(t, l), 0)

	must(t, l.EnsureMark(ctx, orders, Holder(orders))) // as a sender that names no broker does
	catchUp(t, l, on("new"))
	equal(t, "behind after a plain mark came back", behind(t, l), 0)
}

func TestProbeWaitsForWhatTheLastOneCouldNotSee(t *testing.T) {
	ctx, l := t.Context(), New(memstore.New(), nil)
	const lease = 12 * time.Hour
	for passed := time.Duration(0); passed <= Confirmations*lease; passed += time.Hour {
		at := sampleTime.Add(passed)
		must(t, l.MoveMark(ctx, orders, on("a"), Probe{Made: at, CaughtUp: at, Hidden: at.Add(lease)}))
		equal(t, "behind after "+passed.String(), behind(t, l) == 1, passed < Confirmations*lease)
	}
}
