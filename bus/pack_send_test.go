package bus_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/pack"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec/encrypt"
)

var packing = bus.Config{Pack: []string{"work", "news"}}

// together holds the broker's answers until send has queued its messages, so that
// all but the first of each lane or group are waiting together. It returns what
// the broker was given.
func (w *world) together(send func()) (sent []transport.Outgoing) {
	w.must(w.broker.Declare(ctx, "work", nil))
	var seen list[transport.Outgoing]
	queued := make(chan struct{})
	usual := w.broker.onSend.Load()
	w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
		<-queued
		seen.add(*m)
		if usual != nil {
			return (*usual)(m)
		}
		return true, nil
	})
	send()
	synctest.Wait()
	close(queued)
	synctest.Wait()
	w.broker.onSend.Store(usual)
	return seen.all()
}

// queue starts to send the messages from first up to end.
func queue(b *bus.Bus, first, end int, options ...bus.SendOption) (pending []*bus.Pending) {
	for n := first; n < end; n++ {
		pending = append(pending, b.SendAsync(ctx, "work", Scan{N: n}, options...))
		if n == 0 {
			synctest.Wait()
		}
	}
	return pending
}

// sendPacked sends message 0 alone, and those up to end in packs.
func (w *world) sendPacked(b *bus.Bus, end int, options ...bus.SendOption) []transport.Outgoing {
	w.Helper()
	var pending []*bus.Pending
	sent := w.together(func() { pending = queue(b, 0, end, options...) })
	w.accepted(pending)
	return sent
}

func (w *world) accepted(pending []*bus.Pending) {
	w.Helper()
	for _, p := range pending {
		_, err := p.Wait(ctx)
		w.must(err)
	}
}

// shape gives the number of messages in each that the broker got.
func shape(sent []transport.Outgoing) (counts []int) {
	for _, m := range sent {
		count := 1
		if pack.Is(&m.Envelope) {
			count = pack.Count(&m.Envelope)
		}
		counts = append(counts, count)
	}
	return counts
}

// timesRun counts the handler's calls for each message.
func timesRun(endpoints ...*calls[Scan]) map[int]int {
	times := map[int]int{}
	for _, c := range endpoints {
		for _, m := range c.all() {
			times[m.Body.N]++
		}
	}
	return times
}

func eachOnce(w *world, end int, endpoints ...*calls[Scan]) {
	w.Helper()
	times := timesRun(endpoints...)
	for n := range end {
		equal(w, fmt.Sprint("runs of message ", n), times[n], 1)
	}
	equal(w, "messages", len(times), end)
}

func TestALoneMessageIsNotPackedAndDoesNotWait(t *testing.T) {
	simply(t, func(w *world) {
		b, began := w.open(packing), time.Now()
		sent := w.sendPacked(b, 1)
		equal(w, "body", string(sent[0].Body), `{"N":0,"Thumb":null,"Image":null}`)
		equal(w, "time taken", time.Since(began), 0)
	})
}

func TestMessagesThatWaitTogetherTravelAsOne(t *testing.T) {
	for name, keys := range map[string]*encrypt.Keyset{"plain": nil, "encrypted": encrypt.Generate()} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, memqueue.Config{}, func(w *world) {
				sending, receiving := packing, bus.Config{}
				if keys != nil {
					sending.Cipher = keys
					receiving.Cipher = keys
				}
				b := w.open(sending)
				sent := w.together(func() {
					for n := range 301 {
						queue(b, n, n+1, bus.WithID(fmt.Sprint("id-", n)), bus.WithHeader("traceparent", fmt.Sprint("trace-", n)), bus.WithCorrelationID(fmt.Sprint(n)))
					}
				})
				equalNumbers(w, shape(sent), 1, 256, 44)
				if alone := sent[0].Len(); keys == nil && sent[1].Len() > 256*alone/2 {
					w.Errorf("256 messages of %d bytes make a pack of %d", alone, sent[1].Len())
				}
				equal(w, "sent", b.Stats().Sent, 301)
				equal(w, "packed", b.Stats().Packed, 300)

				reader := w.open(receiving)
				calls := w.disk.calls.Load()
				handled := serve[Scan](w, reader, bus.EndpointConfig{}, nil)
				eachOnce(w, 301, handled)
				for _, m := range handled.all() {
					equal(w, "message", fmt.Sprint(m.ID, " ", m.Headers["traceparent"], " ", m.CorrelationID), fmt.Sprintf("id-%d trace-%[1]d %[1]d", m.Body.N))
				}
				if calls = w.disk.calls.Load() - calls; calls > 10 {
					w.Errorf("%d store calls", calls)
				}
				handled.stop()
				equal(w, "left on the queue", w.ready(), 0)
			})
		})
	}
}

func TestOnlyNamedDestinationsArePacked(t *testing.T) {
	simply(t, func(w *world) {
		equalNumbers(w, shape(w.sendPacked(w.open(bus.Config{Pack: []string{"other"}}), 4)), 1, 1, 1, 1)
	})
}

func TestANameThatCannotBePackedIsRefused(t *testing.T) {
	for want, config := range map[string]bus.Config{
		"a name in Pack is empty":              {Pack: []string{"work", " "}},
		`Pack "work": other software reads it`: {Pack: []string{"work"}, ForeignQueues: []string{"work"}},
		`Pack "news": other software reads it`: {Pack: []string{"news"}, ForeignTopics: []string{"news"}},
		"replies travel alone":                 {Pack: []string{transport.NewReplyQueue()}},
		`cannot Pack "xxx`:                     {Pack: []string{strings.Repeat("x", 5000)}},
	} {
		config.TransportURL = "sqlite://" + t.TempDir() + "/queue.db"
		config.StoreURL = "mem://"
		if _, err := bus.Open(ctx, config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBlobsDelaysAndLargeMessagesTravelAlone(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(packing)
		sent := w.together(func() {
			queue(b, 0, 5)
			queue(b, 5, 8, bus.WithDelay(time.Hour))
			for n := 8; n < 11; n++ {
				b.SendAsync(ctx, "work", large(n))
				b.SendAsync(ctx, "work", Scan{N: n + 3, Thumb: noise(1, 30_000)})
			}
		})
		equal(w, "broker messages", len(sent), 2+3+3+3)
		handled := serve[Scan](w, b, bus.EndpointConfig{}, nil)
		equal(w, "handled at once", len(handled.all()), 11)
		w.after(time.Hour + time.Second)
		eachOnce(w, 14, handled)
	})
}

func TestEventsAndBatchesArePacked(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(packing)
		subscriber := bus.EndpointConfig{Topics: []string{"news"}}
		one, other := serveQueue[Scan](w, b, "one", subscriber, nil), serveQueue[Scan](w, b, "other", subscriber, nil)
		sent := w.together(func() {
			for n := range 10 {
				b.PublishAsync(ctx, "news", Scan{N: n})
				synctest.Wait()
			}
			b.PublishAsync(ctx, "news", Note{})
		})
		equalNumbers(w, shape(sent), 1, 10)
		eachOnce(w, 10, one)
		eachOnce(w, 10, other)
		equal(w, "topic", one.all()[5].Topic, "news")
		equal(w, "archived", one.Stats().Archived, 1)

		items := serve[Scan](w, b, bus.EndpointConfig{}, nil)
		sent = w.together(func() {
			for n := 0; n < 8; n += 2 {
				go func() {
					if _, err := b.SendBatch(ctx, "work", []any{Scan{N: n}, Scan{N: n + 1}}); err != nil {
						w.Error(err)
					}
				}()
				synctest.Wait()
			}
		})
		equalNumbers(w, shape(sent), 1, 3)
		eachOnce(w, 8, items)
	})
}

func TestEachEventOfAPackIsCountedAsUnheard(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(packing)
		w.together(func() {
			for n := range 10 {
				b.PublishAsync(ctx, "news", Scan{N: n})
			}
		})
		equal(w, "unheard", b.Stats().Unheard, 10)
	})
}

func TestAPackOverTheBrokersTrueLimitIsTakenApart(t *testing.T) {
	for _, group := range []string{"", "a"} {
		simply(t, func(w *world) {
			const limit = 8 << 10
			w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
				if m.Len() > limit {
					return false, &transport.TooLargeError{Limit: limit}
				}
				return true, nil
			})
			b := w.open(packing)
			var pending []*bus.Pending
			send := func(n, size int) {
				pending = append(pending, b.SendAsync(ctx, "work", Scan{N: n, Thumb: noise(byte(n), size)}, bus.WithGroup(group)))
				synctest.Wait()
			}
			w.together(func() {
				for n := range 20 {
					send(n, 500)
				}
				send(20, 10_000) // which must now move to the store
			})
			later := w.together(func() {
				for n := 21; n < 40; n++ {
					send(n, 500)
				}
			})
			w.accepted(pending)
			if len(later) > 6 {
				w.Errorf("later packs do not use the limit: %v", shape(later))
			}
			handled := serve[Scan](w, b, ordered, nil)
			eachOnce(w, 40, handled)
			if group != "" {
				equalNumbers(w, numbers(handled, group), upTo(40)...)
			}
		})
	}
}

func upTo(end int) (ns []int) {
	for n := range end {
		ns = append(ns, n)
	}
	return ns
}

func TestAPackThatMayHaveArrivedIsRepeatedUnchanged(t *testing.T) {
	simply(t, func(w *world) {
		var tries list[transport.Outgoing]
		w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
			if !pack.Is(&m.Envelope) {
				return true, nil
			}
			tries.add(*m)
			if len(tries.all()) < 10 {
				return false, transport.ErrOutcomeUnknown
			}
			return true, nil
		})
		b := w.open(packing)
		var pending []*bus.Pending
		impatient := make(chan error, 1)
		w.together(func() {
			pending = queue(b, 0, 5)
			go func() {
				brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
				defer cancel()
				_, err := b.Send(brief, "work", Scan{N: 5})
				impatient <- err
			}()
		})
		w.accepted(pending)
		if err := <-impatient; !errors.Is(err, bus.ErrOutcomeUnknown) {
			w.Errorf("the send that gave up: %v", err)
		}
		first, last := tries.all()[0], tries.all()[9]
		equal(w, "the last try", last.ID+last.Copy+string(last.Body), first.ID+first.Copy+string(first.Body))
	})
}

func TestAMessageThatWasNotSentLeavesItsPack(t *testing.T) {
	for _, group := range []string{"", "a"} {
		simply(t, func(w *world) {
			mended := time.Now().Add(time.Minute)
			w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
				if pack.Is(&m.Envelope) && time.Now().Before(mended) {
					return false, transport.ErrUnavailable
				}
				return true, nil
			})
			b := w.open(packing)
			var pending []*bus.Pending
			impatient := make(chan error, 1)
			w.together(func() {
				pending = queue(b, 0, 3, bus.WithGroup(group))
				go func() {
					brief, cancel := context.WithTimeout(ctx, time.Second)
					defer cancel()
					_, err := b.Send(brief, "work", Scan{N: 99}, bus.WithGroup(group))
					impatient <- err
				}()
				synctest.Wait()
				pending = append(pending, queue(b, 3, 6, bus.WithGroup(group))...)
			})
			w.accepted(pending)
			if err := <-impatient; !errors.Is(err, bus.ErrUnavailable) || errors.Is(err, bus.ErrOutcomeUnknown) {
				w.Errorf("the send that gave up: %v", err)
			}
			eachOnce(w, 6, serve[Scan](w, b, ordered, nil))
		})
	}
}

func TestARefusedPackFailsEachOfItsSends(t *testing.T) {
	simply(t, func(w *world) {
		w.broker.onSend.set(func(*transport.Outgoing) (bool, error) { return false, transport.ErrDenied })
		b := w.open(packing)
		var pending []*bus.Pending
		w.together(func() { pending = queue(b, 0, 5) })
		for _, p := range pending {
			if _, err := p.Wait(ctx); !errors.Is(err, transport.ErrDenied) {
				w.Errorf("got %v", err)
			}
		}
	})
}

func TestOnlyMessagesOfOneGroupShareAPack(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(packing)
		sent := w.together(func() {
			for n := range 100 {
				for _, group := range []string{"a", "b"} {
					body := Scan{N: n}
					if n == 50 {
						body = large(n)
					}
					b.SendAsync(ctx, "work", body, bus.WithGroup(group))
				}
			}
		})
		if len(sent) > 14 {
			w.Errorf("broker messages: %v", shape(sent))
		}
		for _, m := range sent {
			members, _ := pack.Open(&m.Envelope)
			for _, member := range members {
				equal(w, "a member's group", member.Headers[transport.GroupHeader], m.Headers[transport.GroupHeader])
			}
		}
		handled := serve[Scan](w, b, ordered, nil)
		equalNumbers(w, numbers(handled, "a"), upTo(100)...)
		equalNumbers(w, numbers(handled, "b"), upTo(100)...)
	})
}
