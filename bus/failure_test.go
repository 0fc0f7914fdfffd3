package bus_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

func failing[T any](err error) func(context.Context, *bus.Message[T]) error {
	return func(context.Context, *bus.Message[T]) error { return err }
}

func TestThreeRetriesThenADeadLetter(t *testing.T) {
	for want, handle := range map[string]func(context.Context, *bus.Message[Scan]) error{
		"no stock":          failing[Scan](errors.New("no stock")),
		"panic: no stock":   func(context.Context, *bus.Message[Scan]) error { panic("no stock") },
		"deadline exceeded": sleeping[Scan](time.Hour),
	} {
		simply(t, func(w *world) {
			b := w.open(bus.Config{})
			c := serve(w, b, bus.EndpointConfig{HandlerTimeout: time.Millisecond}, handle)
			const trace = "0af7651916cd43dd8448eb211c80319c"
			id := w.send(b, large(1), bus.WithHeader("traceparent", "00-"+trace+"-b7ad6b7169203331-01"))
			w.after(time.Hour)

			all := c.all()
			equal(w, "calls", len(all), 4)
			for i, wait := range []time.Duration{30 * time.Second, time.Minute, 3 * time.Minute} {
				retry := all[i+1]
				if gap := retry.at.Sub(all[i].at); gap < wait || gap > wait*111/100 || retry.ID != id || retry.Attempt != i+2 {
					w.Errorf("attempt %d of %s came after %v", retry.Attempt, retry.ID, gap)
				}
			}
			letter := w.onlyLetter(ledger.Dead, "attempts-exhausted")
			if letter.ID != id || letter.Attempts != 4 || len(letter.Failures) != 4 || !strings.Contains(letter.Error, want) ||
				letter.TraceID != trace || strings.Contains(letter.Stack, "failure_test.go") != strings.HasPrefix(want, "panic") {
				w.Errorf("%+v", letter)
			}
			equal(w, "counters and messages left", len(w.keys("counters"))+w.ready(), 0)
		})
	}
}

func TestWhatNoRetryCuresIsADeadLetterAtOnce(t *testing.T) {
	readImage := func(ctx context.Context, m *bus.Message[Scan]) error {
		if m.Body.N == 7 {
			return bus.Permanent(errors.New("unlucky"))
		}
		r, err := m.Body.Image.Open(ctx)
		if err == nil {
			_, err = io.Copy(io.Discard, r)
		}
		return errors.New(fmt.Sprint(err)) // not wrapped
	}
	damaged := func(sent Scan) func(*world, *bus.Bus) {
		return func(w *world, b *bus.Bus) {
			w.send(b, sent)
			w.must(w.store.PutBytes(ctx, w.keys("blobs")[0], []byte("cut")))
		}
	}
	for _, c := range []struct {
		reason string
		send   func(*world, *bus.Bus)
	}{
		{"permanent", func(w *world, b *bus.Bus) { w.send(b, Scan{N: 7}) }},
		{"undecodable", func(w *world, _ *bus.Bus) { w.inject(transport.Envelope{Body: []byte(`{"N":"\xff`)}) }},
		{"corrupt", damaged(large(1))},
		{"corrupt", damaged(Scan{Image: databus.FromBytes(noise(1, 90_000))})},
		{"corrupt", func(w *world, _ *bus.Bus) {
			w.inject(transport.Envelope{Type: "claimbus.batch", Body: []byte(`[[{}]]`)})
		}},
		{"corrupt", func(w *world, _ *bus.Bus) {
			w.inject(transport.Envelope{ID: "\xff/..", Headers: map[string]string{databus.FormatHeader: "1;folder=../.."}})
		}},
	} {
		simply(t, func(w *world) {
			b := w.open(bus.Config{})
			c.send(w, b)
			serve(w, b, bus.EndpointConfig{}, readImage)
			w.onlyLetter(ledger.Dead, c.reason)
		})
	}
}

func TestAClaimOnAnotherQueuesBlobIsNotRead(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
			w.broker.onSend.clear()
			w.inject(m.Envelope)
			return true, nil
		})
		_, err := b.Send(ctx, "payroll", large(1))
		w.must(err)
		c := serve[Scan](w, b, bus.EndpointConfig{}, nil)
		w.after(time.Hour)
		equal(w, "calls", len(c.all()), 0)
		equal(w, "cause", strings.Contains(w.onlyLetter(ledger.Dead, "attempts-exhausted").Error, "queue.payroll"), true)
	})
}

func TestAnUnknownCommandWaitsForANewerInstance(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		w.send(b, Note{})
		serve[Scan](w, b, bus.EndpointConfig{}, nil).stop()
		c := serve[Note](w, b, bus.EndpointConfig{}, nil)
		w.after(time.Minute)
		equal(w, "attempt", c.all()[0].Attempt, 2)
	})
}

func TestANewerFormatIsKeptUntouched(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		c := serve[Note](w, b, bus.EndpointConfig{}, nil)
		w.inject(transport.Envelope{ID: "new", Body: []byte("novel"), Headers: map[string]string{databus.FormatHeader: "2"}})
		w.after(23 * time.Hour)
		equal(w, "early letters", len(w.letters()), 0)
		w.after(2 * time.Hour)
		letter := w.onlyLetter(ledger.Dead, "unreadable")
		if len(c.all()) > 0 || letter.Attempts != 0 || !strings.Contains(letter.Error, "newer version") {
			w.Fatalf("%+v", letter)
		}
	})
}

func TestOneMissingBlobAmongTen(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		lost := w.send(b, large(0))
		lostKey := w.keys("blobs")[0]
		w.must(w.store.Delete(ctx, lostKey))
		w.send(b, large(1))
		lateKey := w.keys("blobs")[0]
		w.must(w.store.Delete(ctx, lateKey))
		for n := range 8 {
			w.send(b, large(2+n))
		}
		c := serve[Scan](w, b, bus.EndpointConfig{}, nil)
		w.after(time.Minute)
		w.must(w.store.PutBytes(ctx, lateKey, large(1).Thumb))
		w.after(3 * time.Minute)
		equal(w, "early letters", len(w.letters()), 0)
		w.after(2 * time.Minute)
		equal(w, "calls", len(c.all()), 9)
		equal(w, "the late one's attempt", c.all()[8].Attempt, 1)
		if letter := w.onlyLetter(ledger.Dead, "blob-not-found"); letter.ID != lost || !strings.Contains(letter.Error, lostKey) {
			w.Fatalf("%+v", letter)
		}
	})
}

func TestAStoreOutageOfAnHourCostsNoAttempt(t *testing.T) {
	for _, outage := range []error{blobstore.ErrUnavailable, blobstore.ErrDenied} {
		for _, where := range []string{"", "blobs/"} {
			simply(t, func(w *world) {
				b := w.open(bus.Config{})
				for n := range 100 {
					w.send(b, large(n))
				}
				w.disk.fault.set(func(key string) error {
					if strings.HasPrefix(key, where) {
						return outage
					}
					return nil
				})
				c := serve[Scan](w, b, bus.EndpointConfig{}, nil)
				w.after(time.Hour)
				if err := b.Health(ctx); !errors.Is(err, outage) || errors.Is(err, blobstore.ErrNotFound) || w.disk.calls.Load() > 20_000 {
					w.Fatalf("health %v after %d store calls", err, w.disk.calls.Load())
				}
				w.disk.fault.clear()
				w.after(10 * time.Minute)
				equal(w, "calls", len(c.all()), 100)
				for _, m := range c.all() {
					equal(w, "attempt", m.Attempt, 1)
				}
				equal(w, "letters and counters", len(w.letters())+len(w.keys("counters")), 0)
				w.must(b.Health(ctx))
			})
		}
	}
}

func TestTheBreakerSparesADependencyThatIsDown(t *testing.T) {
	simply(t, func(w *world) {
		b, recovers := w.open(bus.Config{}), time.Now().Add(time.Hour)
		for range 1000 {
			w.send(b, Note{})
		}
		c := serve(w, b, bus.EndpointConfig{}, func(context.Context, *bus.Message[Note]) error {
			if time.Now().Before(recovers) {
				return bus.Unavailable(errors.New("the database is down"))
			}
			return nil
		})
		w.after(59 * time.Minute)
		if tries := len(c.all()); !c.Stats().BreakerOpen || tries < 1000 || tries > 1000+20*2*60 { // each once, then 20 each cool-down
			w.Fatalf("%d tries, %+v", tries, c.Stats())
		}
		w.after(10 * time.Minute)
		if stats := c.Stats(); stats.Handled != 1000 || stats.Retried+stats.DeadLettered > 0 || stats.BreakerOpen {
			w.Fatalf("%+v", stats)
		}
	})
}

func TestTheBreakerOpensAboveATenth(t *testing.T) {
	for every, open := range map[int]bool{10: false, 8: true} {
		simply(t, func(w *world) {
			b := w.open(bus.Config{})
			for n := range 200 {
				w.send(b, Scan{N: n + 1})
			}
			c := serve(w, b, bus.EndpointConfig{Concurrency: 1}, func(_ context.Context, m *bus.Message[Scan]) error {
				if m.Body.N%every == 0 {
					return bus.Unavailable(errors.New("down"))
				}
				return nil
			})
			equal(w, "open", c.Stats().BreakerOpen, open)
		})
	}
}

func TestAnOutageEndsAsADeadLetterAfterADay(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		serve(w, b, bus.EndpointConfig{}, failing[Note](bus.Unavailable(errors.New("down"))))
		w.send(b, Note{})
		w.after(24*time.Hour - time.Minute)
		equal(w, "early letters", len(w.letters()), 0)
		w.after(2 * time.Minute)
		equal(w, "attempts", w.onlyLetter(ledger.Dead, "unavailable").Attempts, 0)
	})
}

func stripRetryHeaders(m *transport.Outgoing) (bool, error) {
	m.Headers = maps.Clone(m.Headers)
	maps.DeleteFunc(m.Headers, func(name, _ string) bool { return name != databus.FormatHeader })
	return true, nil
}

func TestTheAttemptLimitHoldsWithoutHeaders(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		w.broker.onSend.set(stripRetryHeaders)
		c := serve(w, b, bus.EndpointConfig{}, failing[Scan](errors.New("no")))
		w.send(b, large(1))
		w.after(time.Hour)
		equal(w, "calls", len(c.all()), 4)
		w.onlyLetter(ledger.Dead, "attempts-exhausted")
	})
}

func TestTheAttemptLimitHoldsWhenEveryCopyIsDuplicated(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		c := serve(w, b, bus.EndpointConfig{Concurrency: 1}, failing[Note](errors.New("no")))
		var sent sync.Map
		w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
			if _, again := sent.LoadOrStore(m.Copy, true); !again {
				return true, transport.ErrOutcomeUnknown
			}
			return true, nil
		})
		w.send(b, Note{})
		w.after(time.Hour)
		w.onlyLetter(ledger.Dead, "attempts-exhausted")
		// By headers alone, there would be 2+4+8+16. A copy that is due at the same
		// instant as the last attempt may run beside it.
		if calls := len(c.all()); calls != 4 && calls != 5 {
			w.Fatalf("%d calls", calls)
		}
		equal(w, "messages left", w.ready(), 0)
	})
}

func TestAMessageThatLoopsIsParkedForReview(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
			m.Delay = 0
			return stripRetryHeaders(m)
		})
		c := serve(w, b, bus.EndpointConfig{}, failing[Note](bus.Unavailable(errors.New("down"))))
		w.send(b, Note{})
		w.after(time.Hour)
		equal(w, "calls", len(c.all()), 7)
		w.onlyLetter(ledger.Review, "looping")
	})
}

func TestAFastRetryScheduleIsNoLoop(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		c := serve(w, b, bus.EndpointConfig{Backoff: make([]time.Duration, 20)}, failing[Note](errors.New("no")))
		w.send(b, Note{})
		w.after(time.Minute)
		equal(w, "calls", len(c.all()), 21)
		w.onlyLetter(ledger.Dead, "attempts-exhausted")
	})
}

func TestAQueueThatCannotDelayStillBacksOff(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
			if m.Delay > 0 {
				return false, errors.ErrUnsupported
			}
			return true, nil
		})
		c, start := serve(w, b, bus.EndpointConfig{}, failing[Note](errors.New("no"))), time.Now()
		w.send(b, Note{}, bus.WithDelay(time.Hour))
		w.after(2 * time.Hour)
		all := c.all()
		if len(all) != 4 || all[0].at.Sub(start) != time.Hour || all[3].at.Sub(all[0].at) < 270*time.Second || w.broker.batches.Load() > 50 {
			w.Fatalf("%d calls, %d sends", len(all), w.broker.batches.Load())
		}
	})
}

func TestRecoveryNeverWaitsForTheRateLimits(t *testing.T) {
	simply(t, func(w *world) {
		b, start := w.open(bus.Config{SendRate: 1.0 / 3600}), time.Now()
		c := serve(w, b, bus.EndpointConfig{Rate: 1.0 / 7200}, func(_ context.Context, m *bus.Message[Scan]) error {
			if m.Body.N == 1 {
				return errors.New("no")
			}
			return nil
		})
		w.send(b, Scan{N: 1})
		w.send(b, Scan{N: 2})
		equal(w, "the second send's time", time.Since(start), time.Hour)
		equal(w, "the letter's time", w.onlyLetter(ledger.Dead, "attempts-exhausted").Time.Sub(start) < 5*time.Minute, true)
		w.after(2 * time.Hour)
		equal(w, "the second message's time", c.all()[4].at.Sub(start), 2*time.Hour)
	})
}

func TestRecoveryHasALimitOfItsOwn(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{RecoveryRate: 1})
		for range 10 {
			w.send(b, Note{})
		}
		serve(w, b, bus.EndpointConfig{}, failing[Note](bus.Permanent(errors.New("no"))))
		w.after(4 * time.Second)
		equal(w, "letters", len(w.letters()), 5)
	})
}
