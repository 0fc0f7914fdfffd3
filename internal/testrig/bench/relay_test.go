package bench

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v4/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const (
	relayBudget = 1200 * time.Millisecond
	perCommit   = 50
)

// relayer is one way to move an outbox in PostgreSQL to a RabbitMQ queue.
type relayer struct {
	commit func(documents []*Document)
	relay  func(ctx context.Context)
	// settled reports whether a relay that started now would send nothing again.
	settled func() bool
}

func claimbusRelay(b *testing.B, database, broker, queue string) relayer {
	messages := must(bus.Open(ctx, bus.Config{TransportURL: broker, StoreURL: b.TempDir()}))
	db := must(sql.Open("pgx", database))
	b.Cleanup(func() {
		check(messages.Close())
		check(db.Close())
	})
	box := must(outbox.New(ctx, messages, db, outbox.Postgres, outbox.Config{}))
	return relayer{
		commit: func(documents []*Document) {
			tx := must(db.Begin())
			for _, d := range documents {
				must(box.Send(ctx, tx, queue, d))
			}
			check(tx.Commit())
		},
		relay:   func(ctx context.Context) { check(box.Relay(ctx)) },
		settled: func() bool { return len(must(box.Backlogs(ctx))) == 0 },
	}
}

// watermillRelay has large reads, short polls, binary payloads and pgx's own
// pool. A forwarder waits for each confirm, so only more tables, each with a
// forwarder, make it send side by side.
func watermillRelay(tables int) func(b *testing.B, database, broker, queue string) relayer {
	return func(b *testing.B, database, broker, queue string) relayer {
		quiet := watermill.NopLogger{}
		pool := must(pgxpool.New(ctx, testsvc.WithParams(database, fmt.Sprint("pool_max_conns=", tables+2))))
		b.Cleanup(pool.Close)
		out := must(wamqp.NewPublisher(watermillConfig(broker), quiet))
		b.Cleanup(func() { check(out.Close()) })
		schema := wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 1000, GeneratePayloadType: func(string) string { return "BYTEA" }}
		subscriber := func() *wsql.Subscriber {
			return must(wsql.NewSubscriber(wsql.BeginnerFromPgx(pool), wsql.SubscriberConfig{
				SchemaAdapter: schema, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: 50 * time.Millisecond,
			}, quiet))
		}
		topic := func(n int) string { return fmt.Sprint("outbox", n%tables) }
		for n := range tables {
			check(subscriber().SubscribeInitialize(topic(n)))
		}
		in := must(wsql.NewPublisher(wsql.BeginnerFromPgx(pool), wsql.PublisherConfig{SchemaAdapter: schema}, quiet))
		commits := 0
		return relayer{
			commit: func(documents []*Document) {
				var msgs []*message.Message
				for _, d := range documents {
					msgs = append(msgs, message.NewMessage(watermill.NewUUID(), must(json.Marshal(d))))
				}
				commits++
				check(forwarder.NewPublisher(in, forwarder.PublisherConfig{ForwarderTopic: topic(commits)}).Publish(queue, msgs...))
			},
			relay: func(ctx context.Context) {
				spread(tables, tables, func(n int) {
					rows := subscriber()
					check(must(forwarder.NewForwarder(rows, out, quiet, forwarder.Config{ForwarderTopic: topic(n)})).Run(ctx))
					check(rows.Close())
				})
			},
			settled: func() (done bool) {
				for n := range tables {
					check(pool.QueryRow(ctx, fmt.Sprintf(`SELECT coalesce((SELECT max("offset") FROM watermill_%[1]s), 0) =
						coalesce((SELECT max(offset_acked) FROM watermill_offsets_%[1]s), 0)`, topic(n))).Scan(&done))
					if !done {
						break
					}
				}
				return done
			},
		}
	}
}

// move commits a backlog, and times a relay from its start until the queue has
// it all and the database knows. It then checks what arrived.
func (r relayer) move(channel *amqp.Channel, queue string, documents []Document, count int) cost {
	for first := 0; first < count; first += perCommit {
		var batch []*Document
		for n := first; n < min(first+perCommit, count); n++ {
			d := documents[n%len(documents)]
			d.Sequence = n
			batch = append(batch, &d)
		}
		r.commit(batch)
	}
	running, stop := context.WithCancel(ctx)
	var relays sync.WaitGroup
	took := costOf(func() {
		relays.Go(func() { r.relay(running) })
		await("the relay", func() bool {
			time.Sleep(10 * time.Millisecond) // looking often would slow the broker
			return must(channel.QueueDeclarePassive(queue, true, false, false, false, nil)).Messages >= count && r.settled()
		})
	})
	stop()
	relays.Wait()

	deliveries, seen := must(channel.Consume(queue, queue, false, false, false, false, nil)), make([]bool, count)
	for n := range count {
		var d Document
		delivery := <-deliveries
		if check(json.Unmarshal(delivery.Body, &d)); payloadSum(&d) != d.Sum || seen[d.Sequence] {
			panic("a message was changed or repeated")
		}
		if seen[d.Sequence] = true; n%100 == 0 || n == count-1 {
			check(delivery.Ack(true))
		}
	}
	check(channel.Cancel(queue, false))
	return took
}

// BenchmarkRelay sets the outbox's relay beside Watermill's forwarder.
func BenchmarkRelay(b *testing.B) {
	f, queue, documents := newFleet(b), freshName(), textDocuments(3000, 900)(b)
	conn := must(amqp.Dial(f.rabbitMQ()))
	defer conn.Close()
	channel := must(conn.Channel())
	check(channel.Qos(prefetch, 0, false))
	must(channel.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "quorum"}))
	defer func() { must(channel.QueueDelete(queue, false, false, false)) }()

	contenders := []struct {
		name  string
		start func(b *testing.B, database, broker, queue string) relayer
		count int // at least enough that the start does not weigh

		relayer
		series
	}{
		{name: "claimbus", start: claimbusRelay, count: 6400},
		{name: "Watermill's forwarder", start: watermillRelay(1), count: 500},
		{name: "Watermill, 32 forwarders on 32 tables", start: watermillRelay(32), count: 6400},
	}
	for i := range contenders {
		c := &contenders[i]
		c.relayer = c.start(b, f.postgres().URL(b), f.rabbitMQ(), queue)
		c.count, _ = fill(relayBudget, c.count, func(count int) time.Duration { return c.move(channel, queue, documents, count).wall })
	}
	for range *rounds {
		for i := range contenders {
			c := &contenders[i]
			c.add(c.count, c.move(channel, queue, documents, c.count))
		}
	}
	table("A backlog of 1 KiB messages, from PostgreSQL to a quorum queue", "Relay", "Backlog", "Messages/s", "Client CPU, µs each", "claimbus is faster by")
	for i, c := range contenders {
		lead := ""
		if i > 0 {
			lead = ratios(contenders[0].rate, c.rate).String()
		}
		row(c.name, fmt.Sprint(c.count), c.rate.String(), c.cpu.String(), lead)
	}
}
