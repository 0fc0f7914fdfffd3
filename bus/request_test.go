package bus_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
)

// replyWorld is a world whose broker can host reply queues, and shows what it is sent.
type replyWorld struct {
	*world
	queues *tappedQueues
}

type tappedQueues struct {
	*memqueue.Transport
	sent list[transport.Envelope]
}

func (q *tappedQueues) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	for _, m := range msgs {
		q.sent.add(m.Envelope)
	}
	q.Transport.Send(ctx, to, msgs, errs)
}

func withReplies(t *testing.T, test func(w replyWorld)) {
	synctest.Test(t, func(t *testing.T) {
		queues := &tappedQueues{Transport: memqueue.New(memqueue.Config{MaxMessageSize: bus.LimitAzureQueue})}
		test(replyWorld{&world{T: t, store: memstore.New()}, queues})
	})
}

func (w replyWorld) open(config bus.Config) *bus.Bus {
	config.Transport = w.queues
	config.Store = w.store
	config.Logger = slog.New(slog.NewTextHandler(&w.log, nil))
	b, err := bus.Open(ctx, config)
	w.must(err)
	w.Cleanup(func() { _ = b.Close() })
	return b
}

func (w replyWorld) exists(queue string) bool {
	_, err := w.queues.Ready(ctx, queue)
	return err == nil
}

func (w replyWorld) within(d time.Duration) context.Context {
	limited, cancel := context.WithTimeout(ctx, d)
	w.Cleanup(cancel)
	return limited
}

func (w replyWorld) noReply(err error, reason string) *bus.NoReplyError {
	w.Helper()
	failure, ok := errors.AsType[*bus.NoReplyError](err)
	if !ok || failure.Reason != reason {
		w.Fatalf("got %v, want no reply for the reason %q", err, reason)
	}
	return failure
}

func echo(ctx context.Context, m *bus.Message[Note]) error { return m.Reply(ctx, m.Body) }

func TestRequestAndReplyOfAnySize(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		config := bus.Config{Cipher: encrypt.Generate()}
		server, client := w.open(config), w.open(config)
		served := serve(w.world, server, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Scan]) error {
			return m.Reply(ctx, m.Body)
		})
		image := noise(9, 3<<20)
		reply, err := bus.Request[Scan](ctx, client, "work", Scan{N: 7, Thumb: noise(1, 200_000), Image: databus.FromBytes(image)})
		w.must(err)
		r, err := reply.Image.Open(ctx)
		w.must(err)
		got, err := io.ReadAll(r)
		w.must(errors.Join(err, r.Close()))
		equal(w.world, "the reply", reply.N == 7 && bytes.Equal(reply.Thumb, noise(1, 200_000)) && bytes.Equal(got, image), true)

		queue := served.all()[0].ReplyTo
		w.must(client.Close())
		equal(w.world, "the reply queue exists", w.exists(queue), false)
		short := 0
		for _, key := range w.keys("") {
			if strings.Contains(key, queue) || strings.HasPrefix(key, "marks") && strings.Contains(key, "replies") {
				t.Errorf("the store has %s", key)
			}
			if strings.Contains(key, "_6h/") && !strings.HasSuffix(key, ".forward") {
				short++
			}
		}
		equal(w.world, "blobs with a short retention", short, 2)
		_, err = janitor.Sweep(ctx, w.store, janitor.Config{Now: time.Now().Add(48 * time.Hour)})
		w.must(err)
		equal(w.world, "the reply's blobs after two days", len(w.keys("blobs/queue.~replies")), 0)
	})
}

func TestEachRequestGetsItsOwnReply(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		served := serve(w.world, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			return errors.Join(echo(ctx, m), m.Reply(ctx, Note{"a duplicate"}))
		})
		var callers sync.WaitGroup
		for i := range 200 {
			callers.Go(func() {
				reply, err := bus.Request[Note](ctx, b, "work", Note{fmt.Sprint(i)}, bus.WithID("same"), bus.WithCorrelationID("same"))
				if err != nil || reply.Text != fmt.Sprint(i) {
					t.Errorf("request %d: %v, %v", i, reply, err)
				}
			})
		}
		callers.Wait()
		w.after(time.Hour)
		for _, c := range served.all() {
			equal(w.world, "the reply queue", c.ReplyTo, served.all()[0].ReplyTo)
		}
		left, err := w.queues.Ready(ctx, served.all()[0].ReplyTo)
		w.must(err)
		equal(w.world, "replies left", left, 0)
		equal(w.world, "log lines", len(w.log.all()), 0)
	})
}

func TestCallerLearnsAtOnceThatNoReplyComes(t *testing.T) {
	const secret = "card 4111 declined"
	for reason, result := range map[string]error{
		"permanent": bus.Permanent(errors.New(secret)), "expired": errors.New(secret), "unanswered": nil,
	} {
		withReplies(t, func(w replyWorld) {
			b := w.open(bus.Config{Cipher: encrypt.Generate()})
			serve(w.world, b, bus.EndpointConfig{}, func(context.Context, *bus.Message[Note]) error { return result })
			began := time.Now()
			_, err := bus.Request[Note](w.within(10*time.Second), b, "work", Note{})
			equal(w.world, "it has the handler's error", w.noReply(err, reason).Text == secret, result != nil)
			equal(w.world, "time taken", time.Since(began), 0)
			for _, e := range w.queues.sent.all() {
				equal(w.world, "the broker saw the error", bytes.Contains(transport.Frame(&e), []byte("4111")), false)
			}
		})
	}
}

func TestRequestThatCannotBeDecryptedFailsAtOnce(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		serve(w.world, w.open(bus.Config{Cipher: encrypt.Generate()}), bus.EndpointConfig{}, echo)
		_, err := bus.Request[Note](ctx, w.open(bus.Config{}), "work", Note{})
		equal(w.world, "the text", w.noReply(err, "undecodable").Text, "")
	})
}

func TestDeadlineIsTheRequestsTTL(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		_, err := bus.Request[Note](w.within(time.Second), b, "work", Note{})
		equal(w.world, fmt.Sprint(err), errors.Is(err, context.DeadlineExceeded) && errors.Is(err, bus.ErrOutcomeUnknown), true)
		w.after(time.Second)
		served := serve(w.world, b, bus.EndpointConfig{}, echo)
		equal(w.world, "handled", len(served.all()), 0)
		equal(w.world, "expired", served.Stats().Expired, 1)
	})
}

func TestRequestDueAfterItsDeadlineIsRefused(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		serve(w.world, b, bus.EndpointConfig{}, echo)
		_, err := bus.Request[Note](w.within(time.Minute), b, "work", Note{}, bus.WithDelay(time.Hour))
		equal(w.world, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "after its deadline"), true)
		equal(w.world, "sent", len(w.queues.sent.all()), 0)

		_, err = bus.Request[Note](w.within(time.Minute), b, "work", Note{}, bus.WithDelay(time.Second))
		w.must(err)
	})
}

func TestReplyLater(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		server, client := w.open(bus.Config{}), w.open(bus.Config{})
		var address bus.ReplyAddress
		serve(w.world, server, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			address = m.ReplyLater()
			_, err := server.Send(ctx, "later", address, bus.WithDelay(time.Hour))
			return err
		})
		serveQueue(w.world, server, "later", bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[bus.ReplyAddress]) error {
			return server.Reply(ctx, m.Body, Note{"done"})
		})
		reply, err := bus.Request[Note](ctx, client, "work", Note{})
		w.must(err)
		equal(w.world, "the reply", reply.Text, "done")

		// The caller goes.
		w.must(client.Close())
		w.must(server.Reply(ctx, address, large(1)))
		_, err = server.Send(ctx, address.Queue, Note{})
		w.must(err)
		equal(w.world, "its queue is back", w.exists(address.Queue), false)
	})
}

func TestLostReplyQueueFailsItsCallsAndIsReplaced(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		serve(w.world, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			if m.Body.Text == "lose it" {
				w.must(w.queues.Remove(ctx, m.ReplyTo))
			}
			return echo(ctx, m)
		})
		_, err := bus.Request[Note](ctx, b, "work", Note{"lose it"})
		equal(w.world, fmt.Sprint(err), errors.Is(err, bus.ErrOutcomeUnknown), true)
		_, err = bus.Request[Note](ctx, b, "work", Note{})
		w.must(err)
	})
}

func TestLaterRequesterRemovesLapsedQueuesOnly(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b, dead := w.open(bus.Config{}), transport.NewReplyQueue()
		served := serve(w.world, b, bus.EndpointConfig{}, echo)
		w.must(w.queues.CreateReplyQueue(ctx, dead, 10*time.Minute))
		_, err := bus.Request[Note](ctx, b, "work", Note{})
		w.must(err)
		w.after(2 * time.Hour)
		equal(w.world, "the dead process's queue exists", w.exists(dead), false)
		equal(w.world, "the live one exists", w.exists(served.all()[0].ReplyTo), true)
	})
}

func TestRequestWithNoDeclare(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		serve(w.world, w.open(bus.Config{}), bus.EndpointConfig{}, echo)
		_, err := bus.Request[Note](ctx, w.open(bus.Config{NoDeclare: true}), "work", Note{})
		equal(w.world, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), "DeclareReplyQueue"), true)
		_, err = bus.Request[Note](ctx, w.open(bus.Config{NoDeclare: true, DeclareReplyQueue: true}), "work", Note{})
		w.must(err)
	})
}

// Each message asks the next queue, twice over, from behind a backlog, with one
// worker and with memory for one message.
func TestRequestsFromHandlersDoNotDeadlock(t *testing.T) {
	for name, c := range map[string]struct {
		next     map[string]string
		prefetch int
		ordered  bool
	}{
		"own queue":              {next: map[string]string{"a": "a"}},
		"own queue, ordered":     {next: map[string]string{"a": "a"}, ordered: true},
		"own queue, no prefetch": {next: map[string]string{"a": "a"}, prefetch: 1},
		"each other":             {next: map[string]string{"a": "b", "b": "a"}},
		"each other, backlog":    {next: map[string]string{"a": "b", "b": "a"}, prefetch: 4},
	} {
		t.Run(name, func(t *testing.T) {
			withReplies(t, func(w replyWorld) {
				const backlog = 20
				var done atomic.Int64
				for queue, next := range c.next {
					b := w.open(bus.Config{MaxBytesInFlight: 1000})
					for i := range backlog {
						_, err := b.Send(ctx, queue, Scan{Thumb: noise(1, 2000)}, bus.WithGroup(fmt.Sprint(i%3)))
						w.must(err)
					}
					var outermost atomic.Int64
					config := bus.EndpointConfig{Concurrency: 1, MaxPrefetch: c.prefetch, Ordered: c.ordered}
					serveQueue(w.world, b, queue, config, func(ctx context.Context, m *bus.Message[Scan]) error {
						if m.Body.N == 0 {
							if outermost.Add(1) > 1 {
								t.Error("two ordinary messages run at once")
							}
							defer outermost.Add(-1)
						}
						if m.Body.N < 2 {
							if _, err := bus.Request[Note](ctx, b, next, Scan{N: m.Body.N + 1, Thumb: m.Body.Thumb}); err != nil {
								t.Error(err)
							}
						}
						if m.Body.N > 0 {
							return m.Reply(ctx, Note{})
						}
						done.Add(1)
						return nil
					})
				}
				w.after(time.Hour)
				equal(w.world, "messages done", int(done.Load()), backlog*len(c.next))
			})
		})
	}
}

func TestSlowRepliesDoNotRaiseConcurrency(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		serveQueue(w.world, b, "slow", bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			time.Sleep(time.Minute)
			return echo(ctx, m)
		})
		served := serve(w.world, b, bus.EndpointConfig{Concurrency: 2}, func(ctx context.Context, m *bus.Message[Note]) error {
			_, err := bus.Request[Note](ctx, b, "slow", m.Body)
			return err
		})
		for range 10 {
			w.send(b, Note{})
		}
		w.after(59 * time.Second)
		equal(w.world, "started", len(served.all()), 2)
		w.after(5 * time.Minute)
		equal(w.world, "handled", served.Stats().Handled, 10)
	})
}

type discardingStage struct{}

func (discardingStage) Check() error                          { return nil }
func (discardingStage) Put(context.Context, bus.Staged) error { return nil }

func TestRequestThatCouldNeverBeAnsweredIsRefused(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		refused := func(err error, why string) {
			w.Helper()
			equal(w.world, fmt.Sprint(err), strings.Contains(fmt.Sprint(err), why), true)
		}
		_, err := bus.Request[Note](b.Via(ctx, discardingStage{}), b, "work", Note{})
		refused(err, "transaction")

		ask := func(queue string, options ...bus.SendOption) func(context.Context, *bus.Message[Note]) error {
			return func(ctx context.Context, m *bus.Message[Note]) error {
				_, err := bus.Request[Note](ctx, b, queue, m.Body, options...)
				return bus.Permanent(err)
			}
		}
		serveQueue(w.world, b, "ordered", bus.EndpointConfig{Ordered: true}, ask("between"))
		serveQueue(w.world, b, "between", bus.EndpointConfig{}, ask("ordered", bus.WithGroup("g")))
		_, err = bus.Request[Note](ctx, b, "ordered", Note{}, bus.WithGroup("g"))
		refused(err, "ordered group of the same queue")

		serveQueue(w.world, b, "endless", bus.EndpointConfig{Concurrency: 1}, ask("endless"))
		_, err = bus.Request[Note](ctx, b, "endless", Note{})
		refused(err, "which is the limit")
	})
}

func TestRequestDuringClose(t *testing.T) {
	for _, queue := range []string{"remote", "local", "work"} {
		withReplies(t, func(w replyWorld) {
			b := w.open(bus.Config{})
			serveQueue(w.world, w.open(bus.Config{}), "remote", bus.EndpointConfig{}, echo)
			serveQueue(w.world, b, "local", bus.EndpointConfig{}, echo)
			var answer string
			serve(w.world, b, bus.EndpointConfig{Concurrency: 1}, func(ctx context.Context, m *bus.Message[Note]) error {
				if m.ReplyTo != "" {
					return echo(ctx, m)
				}
				time.Sleep(time.Second)
				reply, err := bus.Request[Note](ctx, b, queue, Note{"hello"})
				answer += reply.Text
				return err
			})
			w.send(b, Note{})
			w.send(b, Note{})
			synctest.Wait()
			began := time.Now()
			w.must(b.Close())
			equal(w.world, "the answer from "+queue, answer, "hello")
			equal(w.world, "time to close", time.Since(began), time.Second)
		})
	}
}

func TestRequestToOwnQueueDuringDrain(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		served := serve(w.world, b, bus.EndpointConfig{Concurrency: 1}, func(ctx context.Context, m *bus.Message[Note]) error {
			if m.ReplyTo != "" {
				return echo(ctx, m)
			}
			time.Sleep(time.Second)
			_, err := bus.Request[Note](ctx, b, "work", Note{})
			return err
		})
		w.send(b, Note{})
		w.send(b, Note{})
		synctest.Wait()
		w.must(served.Drain(w.within(time.Minute)))
		equal(w.world, "handled: one message and its request", served.Stats().Handled, 2)
	})
}

// A message on its last chance runs alone in its endpoint, but for its own request.
func TestRequestPassesTheCrashGuard(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		w.send(b, Note{})
		r, err := w.queues.OpenReceiver(ctx, "work", 1)
		w.must(err)
		ds, err := r.Receive(ctx, 1)
		w.must(errors.Join(err, r.Close()))
		w.must(ledger.New(w.store, nil).SetCounter(ctx, ledger.Identify(databus.Queue("work"), &ds[0].Envelope, 0), ledger.Counter{Crashes: 1}))

		served := serve(w.world, b, bus.EndpointConfig{MaxCrashes: 2}, func(ctx context.Context, m *bus.Message[Note]) error {
			if m.ReplyTo != "" {
				return echo(ctx, m)
			}
			_, err := bus.Request[Note](ctx, b, "work", Note{})
			return err
		})
		equal(w.world, "handled", served.Stats().Handled, 2)
	})
}

func TestRetriedHandlerGetsTheReplyToItsOwnRequest(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		var runs atomic.Int64
		asked := serveQueue(w.world, b, "slow", bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			run := runs.Add(1)
			time.Sleep(5 * time.Second)
			return m.Reply(ctx, Note{fmt.Sprint("run ", run)})
		})
		var answers list[string]
		serve(w.world, b, bus.EndpointConfig{Backoff: []time.Duration{0}}, func(ctx context.Context, m *bus.Message[Note]) error {
			patience := []time.Duration{time.Second, time.Minute}[m.Attempt-1]
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			reply, err := bus.Request[Note](ctx, b, "slow", Note{})
			if err != nil {
				return errors.New("too slow")
			}
			answers.add(reply.Text)
			return nil
		})
		w.send(b, Note{})
		w.after(time.Hour)
		equal(w.world, "the second request's ID", asked.all()[1].ID, asked.all()[0].ID)
		equal(w.world, "answers", fmt.Sprint(answers.all()), "[run 2]")
	})
}

func TestCorrelationIDPassesOnAndChangesNoID(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		b := w.open(bus.Config{})
		next := serveQueue[Note](w.world, b, "next", bus.EndpointConfig{}, nil)
		serve(w.world, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			_, err := b.Send(ctx, "next", m.Body)
			return err
		})
		w.send(b, Note{}, bus.WithID("m"))
		synctest.Wait()
		w.send(b, Note{}, bus.WithID("m"), bus.WithCorrelationID("order-7"))
		synctest.Wait()
		got := next.all()
		equal(w.world, "correlation IDs", got[0].CorrelationID+"|"+got[1].CorrelationID, "|order-7")
		equal(w.world, "the derived ID", got[1].ID, got[0].ID)
	})
}

func TestOrderedGroupsThatAskEachOtherAreRefused(t *testing.T) {
	for _, c := range []struct{ second, why string }{{"first", "could deadlock"}, {"second", "would deadlock"}} {
		withReplies(t, func(w replyWorld) {
			b := w.open(bus.Config{})
			var outcomes list[error]
			handler := func(ctx context.Context, m *bus.Message[Note]) error {
				if m.ReplyTo != "" {
					return echo(ctx, m)
				}
				time.Sleep(time.Second) // until both groups are held
				queue, group, _ := strings.Cut(m.Body.Text, " ")
				_, err := bus.Request[Note](ctx, b, queue, Note{}, bus.WithGroup(group))
				outcomes.add(err)
				return err
			}
			serveQueue(w.world, b, "first", bus.EndpointConfig{Ordered: true}, handler)
			serveQueue(w.world, b, "second", bus.EndpointConfig{Ordered: true}, handler)
			_, err := b.Send(ctx, "first", Note{c.second + " b"}, bus.WithGroup("a"))
			w.must(err)
			_, err = b.Send(ctx, c.second, Note{"first a"}, bus.WithGroup("b"))
			w.must(err)
			w.after(3 * time.Second)
			all := outcomes.all()
			equal(w.world, "requests that have ended", len(all), 2)
			equal(w.world, fmt.Sprint(all[0]), strings.Contains(fmt.Sprint(all[0]), c.why), true)
			equal(w.world, "the other is answered", all[1] == nil, c.second == "second")
		})
	}
}

func TestRequestWhoseContextHasEnded(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		_, err := bus.Request[Note](w.within(-time.Second), w.open(bus.Config{}), "work", Note{})
		equal(w.world, fmt.Sprint(err), errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "already ended"), true)
		equal(w.world, "an outage, or in doubt", errors.Is(err, bus.ErrUnavailable) || errors.Is(err, bus.ErrOutcomeUnknown), false)
	})
}

func TestAnEndpointRemovesTheQueueOfAKilledCaller(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		serve(w.world, w.open(bus.Config{}), bus.EndpointConfig{}, echo)
		for _, wait := range []time.Duration{12 * time.Minute, time.Hour} {
			abandoned := transport.NewReplyQueue() // all that kill -9 leaves
			w.must(w.queues.CreateReplyQueue(ctx, abandoned, 10*time.Minute))
			w.after(9 * time.Minute)
			equal(w.world, "the queue exists before it lapses", w.exists(abandoned), true)
			w.after(wait - 9*time.Minute)
			equal(w.world, "the queue exists afterwards", w.exists(abandoned), false)
		}
	})
}

type deniedSweeps struct {
	*memqueue.Transport
	tries atomic.Int64
}

func (d *deniedSweeps) SweepReplyQueues(context.Context) error {
	d.tries.Add(1)
	return transport.ErrDenied
}

func TestAnEndpointThatMayNotSweepStopsQuietly(t *testing.T) {
	withReplies(t, func(w replyWorld) {
		queues := &deniedSweeps{Transport: w.queues.Transport}
		var warnings bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
		b, err := bus.Open(ctx, bus.Config{Transport: queues, Store: w.store, Logger: logger})
		w.must(err)
		serve(w.world, b, bus.EndpointConfig{}, echo)
		w.after(3 * time.Hour)
		w.must(b.Close())
		equal(w.world, "tries", queues.tries.Load(), 1)
		equal(w.world, "warnings", warnings.String(), "")
	})
}
