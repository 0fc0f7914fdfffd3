//go:build unix

package chaos

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/claimbus/claimbus/bus"
)

const jobFormat = "%d %d %t\n"

func produce(s settings, log journal) error {
	config := s.busConfig()
	if s.Lose != "" {
		config.SendMiddleware = []bus.SendMiddleware{s.sabotage}
	}
	b, err := bus.Open(context.Background(), config)
	if err != nil {
		return err
	}
	var sends sync.WaitGroup
	abandoned := make(chan job, window)
	sends.Go(func() {
		for first := range abandoned {
			jobs := []job{first}
			for len(abandoned) > 0 {
				jobs = append(jobs, <-abandoned)
			}
			sendAndClose(config, s.Seed, jobs, log)
		}
	})
	inOrder := make(chan job, window)
	sends.Go(func() { sendInOrder(b, s, inOrder, log, sends.Go) })
	notePacks := sync.OnceFunc(func() { log.write(record{fact: packed}) })
	for jobs := bufio.NewReader(os.Stdin); ; {
		var j job
		if _, err := fmt.Fscanf(jobs, jobFormat, &j.number, &j.version, &j.again); err != nil {
			close(abandoned)
			close(inOrder)
			sends.Wait()
			return b.Close()
		}
		if b.Stats().Packed > 0 {
			notePacks()
		}
		switch p := planOf(s.Seed, j.number); {
		case p.queue == ledgerQueue:
			inOrder <- j
		case p.abandoned && !j.again:
			abandoned <- j
		default:
			sends.Go(func() { send(b, p, j, log) })
		}
	}
}

// byClose is the note on a message that is accepted because Close returned nil.
const byClose = "by Close"

// sendAndClose plays a short-lived service. Each send's context ends at once, as
// a request's does, and only Close says whether the messages went.
func sendAndClose(config bus.Config, seed uint64, jobs []job, log journal) {
	b, err := bus.Open(context.Background(), config)
	if err != nil {
		log.write(record{fact: strange, note: err.Error()})
		return
	}
	for _, j := range jobs {
		ctx, cancel := context.WithCancel(context.Background())
		sendWithNoWait(ctx, b, planOf(seed, j.number), j, log)
		cancel()
	}
	outcome := record{fact: accepted, note: byClose}
	if err := b.Close(); err != nil {
		outcome = record{fact: unknown, note: err.Error()}
	}
	for _, j := range jobs {
		outcome.id = j.id()
		log.write(outcome)
	}
}

func sendWithNoWait(ctx context.Context, b *bus.Bus, p plan, j job, log journal) {
	parts, digest := p.parcels(j.id())
	log.write(record{fact: sending, id: j.id(), digest: digest})
	b.SendAsync(ctx, p.target(), parts[0], bus.WithID(j.id()), bus.WithDelay(p.delay))
}

func send(b *bus.Bus, p plan, j job, log journal) {
	id := j.id()
	parts, digest := p.parcels(id)
	ctx := context.Background()
	if p.haste > 0 && !j.again {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.haste)
		defer cancel()
	}
	options := []bus.SendOption{bus.WithID(id), bus.WithDelay(p.delay)}

	log.write(record{fact: sending, id: id, digest: digest})
	var err error
	switch p.kind {
	case command:
		_, err = b.Send(ctx, p.target(), parts[0], options...)
	case event:
		_, err = b.Publish(ctx, topic, parts[0], options...)
	case batch:
		_, err = b.SendBatch(ctx, p.target(), parts, options...)
	}
	logOutcome(ctx, id, err, log)
}

func logOutcome(ctx context.Context, id string, err error, log journal) {
	switch {
	case err == nil:
		log.write(record{fact: accepted, id: id})
	case errors.Is(err, bus.ErrOutcomeUnknown):
		log.write(record{fact: unknown, id: id, note: err.Error()})
	default:
		if !errors.Is(err, bus.ErrUnavailable) && (ctx.Err() == nil || !errors.Is(err, ctx.Err())) {
			log.write(record{fact: strange, id: id, note: err.Error()})
		}
		log.write(record{fact: notSent, id: id, note: err.Error()})
	}
}

// sabotage breaks the bus's promises for two messages, behind the producer's back.
func (s settings) sabotage(next bus.SendFunc) bus.SendFunc {
	return func(ctx context.Context, m *bus.Outgoing) error {
		switch m.ID {
		case s.Lose:
			return nil
		case s.Alter:
			m.Body.(parcel).Bytes[0] ^= 1
		}
		return next(ctx, m)
	}
}
