package transporttest

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"sort"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

func testCaps(f *fixture) {
	if c := f.caps; c.System == "" || c.MaxBatch < 1 || c.Concurrency < 1 || c.MaxDelay < 0 || c.Lease < 0 {
		f.Errorf("Caps are incomplete: %+v", c)
	}
	if route, err := f.tr.Route(transport.Address{Name: uniqueName()}); err != nil || route.Name == "" || route.Limit < 1 {
		f.Errorf("Route = %+v, %v", route, err)
	}
	if _, err := f.tr.Route(transport.Address{}); err == nil {
		f.Error("Route took an empty name")
	}
	if pinger, ok := f.tr.(transport.Pinger); ok {
		f.must("ping", pinger.Ping(f.ctx))
	}
	if planner, ok := f.tr.(transport.Planner); ok {
		if plan, err := planner.Topology(uniqueName(), nil); err != nil || len(plan) == 0 {
			f.Errorf("Topology = %v, %v", plan, err)
		}
	}
}

func everyByte() []byte {
	b := make([]byte, 256)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func awkwardMessages() []transport.Outgoing {
	var msgs []transport.Outgoing
	add := func(change func(*transport.Envelope)) {
		m := message([]byte(`{"plain":true}`))
		change(&m.Envelope)
		msgs = append(msgs, m)
	}
	inner := message([]byte("inner")).Envelope
	for _, body := range []string{
		"", " ", "\x00", "\r\n \t\r", "<a>&amp;]]></a>", "é世🙂", "\uffff", "\xff\xfe", "aGVsbG8=", string(everyByte()),
		string(transport.Frame(&inner)), transport.FrameText(&inner), // bodies that look like the driver's own framing
	} {
		add(func(e *transport.Envelope) { e.Body = []byte(body) })
	}
	many := map[string]string{}
	for i := range 200 {
		many[fmt.Sprint("header-", i)] = fmt.Sprint(i)
	}
	for _, headers := range []map[string]string{
		nil, many, {"empty": ""}, {"": "no name"}, {"Case": "upper", "case": "lower"}, {"padded": " a\r\n"},
		{"with space": "a", "a..b": "b", "AWS.x": "c", "naïve": "世"}, {"x-death": "a", "x-delivery-count": "b"}, {"CC": "a", "BCC": "b"},
		{"binary": string(everyByte())}, {string(everyByte()): "binary"}, {strings.Repeat("n", 300): "long"}, {"long": strings.Repeat("v", 8000)},
	} {
		add(func(e *transport.Envelope) { e.Headers = headers })
	}
	add(func(e *transport.Envelope) {
		e.Type = ""
		e.ContentType = ""
		e.Headers = nil
		e.Body = nil
	})
	add(func(e *transport.Envelope) {
		e.ID = "é \x00\xff"
		e.Type = "世 \x00\xff"
		e.ContentType = "\n\xff"
	})
	add(func(e *transport.Envelope) {
		e.ID = strings.Repeat("i", 255)
		e.Type = strings.Repeat("t", 255)
		e.ContentType = strings.Repeat("c", 255)
	})
	return msgs
}

func testEnvelopes(f *fixture) {
	q := f.queue()
	f.expect(f.receiver(q), f.send(q, awkwardMessages()...)...)
}

func testNoSharedMemory(f *fixture) {
	q, m := f.queue(), message([]byte("original"))
	want := m.Envelope
	want.Headers = maps.Clone(m.Headers)
	want.Body = bytes.Clone(m.Body)
	scribble := func(e transport.Envelope) {
		clear(e.Body)
		clear(e.Headers)
	}
	f.send(q, m)
	f.compare(&transport.Delivery{Envelope: m.Envelope}, want)
	scribble(m.Envelope)

	r, start := f.receiver(q), time.Now()
	d := f.receive(r, 1)[0]
	f.compare(d, want)
	scribble(d.Envelope)
	f.settle(r, start, transport.Release, d)
	f.compare(f.receive(r, 1)[0], want)
}

// filled returns n bytes of whole copies of pattern, and then of ASCII.
func filled(pattern string, n int) []byte {
	return append(bytes.Repeat([]byte(pattern), n/len(pattern)), bytes.Repeat([]byte("x"), n%len(pattern))...)
}

// largestBody is the length of the longest body of pattern that fits in limit.
func (f *fixture) largestBody(to transport.Address, pattern string, limit int) int {
	return sort.Search(limit+1, func(n int) bool {
		m := message(filled(pattern, n+1))
		return f.tr.Size(to, &m.Envelope) > limit
	})
}

func testLargeBatch(f *fixture) {
	q := f.queue()
	body := filled("batch ", f.limit(q)*2/5)
	msgs := []transport.Outgoing{message(body), message(body), message(nil), message(body), message(body)}
	f.expect(f.receiver(q), f.send(q, msgs...)...)
}

func testSizeLimit(f *fixture) {
	targets := map[transport.Address]transport.Address{}
	q := f.queue()
	targets[q] = q
	if f.caps.Topics {
		topic := transport.Address{Name: uniqueName(), Topic: true}
		targets[topic] = f.queue(topic.Name)
	}
	for to, from := range targets {
		r, limit := f.receiver(from), f.limit(to)
		for _, pattern := range []string{"é世<🙂&\"", string(everyByte())} {
			limit = f.sweep(to, r, pattern, limit)
		}
	}
}

// sweep sends each size from just under the limit to just over it, beside a
// small message, and returns the true limit.
func (f *fixture) sweep(to transport.Address, r transport.Receiver, pattern string, limit int) int {
	edge, below := f.largestBody(to, pattern, limit), 3
	if limit > 1<<20 {
		below = 0
	}
	for n := max(edge-below, 0); n <= edge+1; n++ {
		large, small := message(filled(pattern, n)), message(nil)
		size := f.tr.Size(to, &large.Envelope)
		errs := f.trySend(f.ctx, to, large, small)
		if errs[0] == nil {
			f.must("send a small message", errs[1])
			f.expect(r, large, small)
			continue
		}
		tooLarge, ok := errors.AsType[*transport.TooLargeError](errs[0])
		if !ok || tooLarge.Limit >= size || errors.Is(errs[0], transport.ErrOutcomeUnknown) {
			f.Fatalf("send a Size of %d to a %v with a limit of %d: %v", size, to, limit, errs[0])
		}
		f.must("send a small message beside one that is too large", errs[1])
		f.expect(r, small)
		if tooLarge.Limit < limit {
			return f.sweep(to, r, pattern, tooLarge.Limit)
		}
	}
	return limit
}

func testTopics(f *fixture) {
	topic := transport.Address{Name: uniqueName(), Topic: true}
	if !f.caps.Topics {
		if _, err := f.tr.Route(topic); !errors.Is(err, errors.ErrUnsupported) {
			f.Errorf("Route of a topic: got %v, want errors.ErrUnsupported", err)
		}
		return
	}
	other := transport.Address{Name: uniqueName(), Topic: true}
	bystander := f.receiver(f.queue(other.Name))
	errs := make([]error, 2)
	f.tr.Send(f.ctx, topic, messages(2), errs)
	for _, err := range errs {
		if err != nil && !errors.Is(err, transport.ErrNoSubscriber) {
			f.Fatalf("Send to a topic with no subscriber: got %v, want nil or ErrNoSubscriber", err)
		}
	}

	var subscribers []transport.Receiver
	for range 3 {
		subscribers = append(subscribers, f.receiver(f.queue(uniqueName(), topic.Name)))
		msgs := f.send(topic, messages(3)...)
		for _, r := range subscribers {
			f.expect(r, msgs...)
		}
	}
	f.expectNothing(bystander)
	f.expect(bystander, f.send(other, awkwardMessages()...)...)
}

func testDelay(f *fixture) {
	if f.caps.MaxDelay == 0 {
		f.Skip("the transport has no delays")
	}
	q, msgs := f.queue(), messages(3)
	r, start := f.receiver(q), time.Now()
	msgs[0].Delay = f.caps.MaxDelay
	msgs[1].Delay = min(2*time.Second, f.caps.MaxDelay)
	f.send(q, msgs...)
	// A long delay must hold up neither a short one nor a message without any.
	for seen := map[string]bool{}; !seen[msgs[1].ID] || !seen[msgs[2].ID]; {
		d := f.receive(r, 1)[0]
		if waited := time.Since(start); d.ID != msgs[2].ID && waited < min(900*time.Millisecond, f.caps.MaxDelay) {
			f.Fatalf("a delayed message came after %v", waited)
		}
		for _, m := range msgs {
			if m.ID == d.ID {
				f.compare(d, m.Envelope)
			}
		}
		seen[d.ID] = true
		f.settle(r, start, transport.Ack, d)
	}
}
