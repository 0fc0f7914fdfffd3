package awssqs_test

import (
	"context"
	"errors"
	"time"

	"github.com/claimbus/claimbus/bus"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
)

func testStandardQueueKeepsNoOrder(f *fixture) {
	name := Name()
	for _, noDeclare := range []bool{false, true} {
		WantError(f.T, f.RunOrdered(name, noDeclare), name+".fifo", errors.ErrUnsupported)
	}
	_, err := f.Ready(f.Ctx, name)
	WantError(f.T, err, "", transport.ErrNoRoute)
}

func testOrderedGroups(f *fixture) {
	q := f.Queue(Name() + ".fifo")
	f.Put(q, Message("1"), Message("2"), Message("3"), Message("4"))
	r := f.InOrderFrom(q)
	ds, err := r.Receive(f.Ctx, 3)
	Must(f.T, err)
	for i, d := range ds {
		if d.Group == "" || d.Group != ds[0].Group || d.Body[0] != byte('1'+i) || len(d.Headers) > 0 {
			f.T.Fatalf("delivery %d is %q in group %q", i, d.Envelope, d.Group)
		}
	}
	// The janitor must see what SQS holds back.
	if n, err := f.Ready(f.Ctx, q.Name); n != 4-len(ds) || err != nil {
		f.T.Errorf("with %d out, Ready is %d, %v", len(ds), n, err)
	}
	for _, d := range ds {
		Must(f.T, r.Try(transport.Release, d))
	}
	got := ""
	for range 4 {
		got += string(r.Take().Body)
	}
	if got != "1234" {
		f.T.Errorf("after a release, the order is %s", got)
	}
}

// testOrderedDelays has delayed messages that must hold up no group.
func testOrderedDelays(f *fixture) {
	topic := Name() + ".fifo"
	q, b := f.Queue(Name()+".fifo", topic), f.Bus()
	// These are how the first release sends a retry.
	late, soon := inGroup("one", `{"Text":"late"}`), inGroup("one", `{"Text":"soon"}`)
	late.Delay = 15 * time.Minute
	soon.Delay = 2 * time.Second
	start := time.Now()
	f.Put(q, late, soon, inGroup("one", `{"Text":"grouped"}`))
	_, err := b.Publish(f.Ctx, topic, Note{Text: "tomorrow"}, bus.WithDelay(24*time.Hour))
	Must(f.T, err)
	_, err = b.Publish(f.Ctx, topic, Note{Text: "today"})
	Must(f.T, err)

	handled := make(chan string, 10)
	ep := b.Endpoint(q.Name, bus.EndpointConfig{Topics: []string{topic}})
	bus.HandleRaw(ep, func(_ context.Context, m *bus.Message[[]byte]) error {
		if string(m.Body) == string(soon.Body) && time.Since(start) < soon.Delay-time.Millisecond {
			f.T.Errorf("the delayed copy came after %v", time.Since(start))
		}
		handled <- string(m.Body)
		return nil
	})
	go func() { _ = ep.Run(f.Ctx) }() // a failure shows as messages that never come
	wanted := map[string]bool{`{"Text":"soon"}`: true, `{"Text":"grouped"}`: true, `{"Text":"today"}`: true}
	for len(wanted) > 0 {
		body := Await(f.Client, handled)
		if !wanted[body] {
			f.T.Fatalf("got %s", body)
		}
		delete(wanted, body)
	}
}
