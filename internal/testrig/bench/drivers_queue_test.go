package bench

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/claimbus/claimbus/bus/awssqs"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// queueClient is one queue, through a driver or a bare client.
type queueClient struct {
	send func(bodies [][]byte)
	// newReceiver's result is for one goroutine.
	newReceiver func() takeFunc
}

// takeFunc receives up to limit messages, shows each to handle, and removes them.
type takeFunc func(limit int, handle func(body []byte))

// bareQueue is a transport's bare client, and the settings that suit its broker.
// The driver is run with the same.
type bareQueue struct {
	name                      string
	batch, senders, receivers int
	open                      func(*testing.B, *fleet) queueClient
}

var bareQueues = []bareQueue{
	{"SQS", 10, 8, 8, bareSQS},
	{"AzureQueues", 32, 2, 2, bareAzureQueue},
	{"ServiceBus", 100, 4, 2, bareServiceBus},
	{"PostgreSQL", 256, 2, 2, barePostgresQueue},
	{"SQLite", 256, 1, 1, bareSQLiteQueue},
}

// trial sends count messages, and then receives them. Its last step is the sum.
func (peer bareQueue) trial(q queueClient) trial {
	// JSON, because the bare cloud queues take only text. Sizes spread round 1 KiB,
	// or a few bytes would decide how many rows fit a database's page.
	bodies := make([][]byte, peer.batch)
	for n := range bodies {
		size := 768 + 512*n/(len(bodies)-1)
		bodies[n] = fmt.Appendf(nil, `{"data":"%x"}`, noise(n, size/2-6))
	}
	known := map[string]bool{}
	for _, body := range bodies {
		known[string(body)] = true
	}
	idle := make(chan takeFunc, peer.receivers)
	for range peer.receivers {
		idle <- q.newReceiver()
	}
	return func(count int) []cost {
		batches := (count + peer.batch - 1) / peer.batch
		sizeOf := func(n int) int { return min(peer.batch, count-n*peer.batch) }
		send := costOf(func() { spread(peer.senders, batches, func(n int) { q.send(bodies[:sizeOf(n)]) }) })
		receive := costOf(func() {
			spread(peer.receivers, batches, func(n int) {
				take := <-idle
				for left := sizeOf(n); left > 0; {
					take(left, func(body []byte) {
						if left--; !known[string(body)] {
							panic("a payload was changed")
						}
					})
				}
				idle <- take
			})
		})
		return []cost{send, receive, total([]cost{send, receive})}
	}
}

func driverQueue(b *testing.B, t transport.Transport) queueClient {
	to := transport.Address{Name: freshName()}
	check(t.Declare(ctx, to.Name, nil))
	return queueClient{
		send: func(bodies [][]byte) {
			msgs, errs := make([]transport.Outgoing, len(bodies)), make([]error, len(bodies))
			for i, body := range bodies {
				msgs[i].Envelope = transport.Envelope{ID: databus.NewID(), ContentType: contentType, Body: body}
				msgs[i].Copy = msgs[i].ID
			}
			t.Send(ctx, to, msgs, errs)
			check(errors.Join(errs...))
		},
		newReceiver: func() takeFunc {
			r := must(t.OpenReceiver(ctx, to.Name, 0))
			b.Cleanup(func() { check(r.Close()) })
			return func(limit int, handle func([]byte)) {
				ds := must(r.Receive(ctx, limit))
				for _, d := range ds {
					handle(d.Body)
				}
				errs := make([]error, len(ds))
				r.Settle(ctx, transport.Ack, ds, errs)
				check(errors.Join(errs...))
			}
		},
	}
}

func compareTransport(b *testing.B, f *fleet, peer bareQueue, into *sheet) {
	t := f.transport(b, peer.name)
	peer.batch = min(peer.batch, t.Caps().MaxBatch)
	r, messages := newRig(b, f.transport(b, peer.name), f.store(b, "memory"), messageLimit), sizedParcels(800)
	wholeBus := func(count int) []cost {
		return []cost{costOf(func() {
			r.pipeline(messages, count)
			r.awaitHandled()
		})}
	}
	figures := alternate(peer.batch*peer.senders, math.MaxInt, peer.trial(peer.open(b, f)), peer.trial(driverQueue(b, t)), wholeBus)
	bare, driver := figures[0], figures[1]
	into.addShare(peer.name, "send", bare[0], driver[0])
	into.addShare(peer.name, "receive and remove", bare[1], driver[1])
	into.addShare(peer.name, "both, through the whole bus", bare[2], figures[2][0])
}

// callCounter counts SQS requests by their action.
type callCounter struct {
	next  sqs.HTTPClient
	mu    sync.Mutex
	calls map[string]int
}

func (c *callCounter) Do(r *http.Request) (*http.Response, error) {
	c.mu.Lock()
	c.calls[strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS.")]++
	c.mu.Unlock()
	return c.next.Do(r)
}

func (c *callCounter) reset() (calls map[string]int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	calls, c.calls = c.calls, map[string]int{}
	return calls
}

func countSQSCalls(b *testing.B, f *fleet) {
	const count = 2000
	counter := &callCounter{next: pooledHTTP(b), calls: map[string]int{}}
	t := must(awssqs.New(awssqs.Clients{SQS: sqsClient(f, counter)}, awssqs.Options{}))
	r, messages := newRig(b, t, f.store(b, "memory"), messageLimit), sizedParcels(800)
	var sends, receives, deletes, all samples
	for range *rounds {
		counter.reset()
		r.send(messages, count)
		await("the last deletes", func() bool { return r.endpoint.Stats().InHand == 0 })
		calls, sum := counter.reset(), 0
		for _, n := range calls {
			sum += n
		}
		each := func(action string) float64 { return float64(calls[action]+calls[action+"Batch"]) / count }
		sends, receives, deletes = append(sends, each("SendMessage")), append(receives, each("ReceiveMessage")), append(deletes, each("DeleteMessage"))
		all = append(all, float64(sum)/count)
	}
	results := newSheet("SQS API calls for each message, with 64 senders", "Calls", "Unbatched", "claimbus")
	results.add("send", "1", sends.String())
	results.add("receive", "1", receives.String())
	results.add("delete", "1", deletes.String())
	results.add("all", "3", all.String())
	results.print()
}
