package transporttest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

func (f *fixture) replyHost() transport.ReplyHost {
	host, ok := f.tr.(transport.ReplyHost)
	if !ok {
		f.Skip("the transport has no reply queues")
	}
	return host
}

func (f *fixture) replyQueue(life time.Duration) transport.Address {
	f.Helper()
	host, name := f.replyHost(), transport.NewReplyQueue()
	f.must("create a reply queue", host.CreateReplyQueue(f.ctx, name, life))
	f.Cleanup(func() { _ = host.RemoveReplyQueue(f.ctx, name) })
	return transport.Address{Name: name}
}

func (f *fixture) isGone(queue transport.Address) bool {
	return errors.Is(f.trySend(f.ctx, queue, message(nil))[0], transport.ErrNoRoute)
}

func testReplyQueue(f *fixture) {
	const life = 10 * time.Minute
	host, queue := f.replyHost(), f.replyQueue(life)
	f.must("create it again", host.CreateReplyQueue(f.ctx, queue.Name, life))
	f.must("close a receiver", f.receiver(queue).Close())
	sent := f.send(queue, messages(2)...)
	f.must("renew", host.RenewReplyQueue(f.ctx, queue.Name, life))
	r := f.receiver(queue)
	f.expect(r, sent...)
	f.must("close", r.Close())

	f.must("remove", host.RemoveReplyQueue(f.ctx, queue.Name))
	f.must("remove it again", host.RemoveReplyQueue(f.ctx, queue.Name))
	if err := host.RenewReplyQueue(f.ctx, queue.Name, life); !errors.Is(err, transport.ErrNoRoute) {
		f.Errorf("renewing a queue that has gone: %v", err)
	}
	f.eventually("it has gone", func() bool { return f.isGone(queue) })
}

// testReplyQueueLapses abandons a queue with a message in it, as a killed process does.
func testReplyQueueLapses(f *fixture) {
	host := f.replyHost()
	sweeper, ok := host.(transport.ReplySweeper)
	if !ok {
		f.Skip("the broker removes lapsed queues by itself")
	}
	lookalike := transport.Address{Name: transport.ReplyQueuePrefix + uniqueName()}
	f.must("declare", f.tr.Declare(f.ctx, lookalike.Name, nil))
	f.Cleanup(func() { _ = host.RemoveReplyQueue(f.ctx, lookalike.Name) })
	abandoned, renewed := f.replyQueue(time.Hour), f.replyQueue(time.Minute)
	f.send(abandoned, message(nil))
	f.must("renew", host.RenewReplyQueue(f.ctx, renewed.Name, time.Hour), host.RenewReplyQueue(f.ctx, abandoned.Name, time.Second))
	f.eventually("it has gone", func() bool {
		f.must("sweep", pause.For(f.ctx, time.Second/2), sweeper.SweepReplyQueues(f.ctx))
		return f.isGone(abandoned)
	})
	f.send(renewed, message(nil))
	f.send(lookalike, message(nil))
}

func testRequestThroughABus(f *fixture) {
	f.replyHost()
	server, queue := f.bus(), f.queue()
	client, err := bus.Open(f.ctx, bus.Config{Transport: f.tr, Store: server.Store(), Logger: server.Logger()})
	f.must("open a bus", err)
	f.Cleanup(func() { _ = client.Close() })
	f.serve(server, queue, bus.EndpointConfig{Concurrency: 1}, func(ctx context.Context, m *bus.Message[letter]) error {
		switch m.Body.Text {
		case "refuse":
			return bus.Permanent(errors.New("refused"))
		case "ask again":
			reply, err := bus.Request[letter](ctx, server, queue.Name, letter{Bytes: m.Body.Bytes})
			if err != nil {
				return err
			}
			return m.Reply(ctx, reply)
		}
		return m.Reply(ctx, letter{Text: m.ReplyTo, Bytes: m.Body.Bytes})
	})
	payload := make([]byte, 2<<20)
	rand.Read(payload)
	reply, err := bus.Request[letter](f.ctx, client, queue.Name, letter{Text: "ask again", Bytes: payload})
	f.must("request", err)
	if !bytes.Equal(reply.Bytes, payload) {
		f.Errorf("the reply has %d other bytes", len(reply.Bytes))
	}
	_, err = bus.Request[letter](f.ctx, client, queue.Name, letter{Text: "refuse"})
	if _, told := errors.AsType[*bus.NoReplyError](err); !told || !strings.Contains(err.Error(), "refused") {
		f.Errorf("a request that is a dead letter gave %v", err)
	}

	reply, err = bus.Request[letter](f.ctx, client, queue.Name, letter{})
	f.must("request", err)
	f.must("close", client.Close())
	gone := transport.Address{Name: reply.Text}
	f.must("remove", f.replyHost().RemoveReplyQueue(f.ctx, gone.Name)) // Close gives up on a slow broker
	f.must("reply to a caller that has gone", server.Reply(f.ctx, bus.ReplyAddress{Queue: gone.Name, Token: "late"}, letter{}))
	f.eventually("its queue has gone", func() bool { return f.isGone(gone) })
}
