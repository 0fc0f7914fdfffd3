package rabbitmq

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	// savingTime outlasts the second that RabbitMQ takes to write a new quorum
	// queue's name to disk. It confirms messages meanwhile, and loses them all
	// if it crashes.
	savingTime = 1500 * time.Millisecond
	// shortestRestart is less than any broker takes to stop and start.
	shortestRestart = time.Second
	// mostSightings bounds the memory. A forgotten address only waits again.
	mostSightings = 1 << 15
)

// sightings tell which queues are old enough to be on disk. AMQP does not show
// a queue's age, so any queue is as new as the moment at which this transport
// first saw it. A topic stands for the queues that are bound to it.
type sightings struct {
	trustOthers bool // only the queues that this transport creates count as new

	mu      sync.Mutex
	first   map[transport.Address]time.Time
	latest  time.Time // when the broker last answered
	cluster string
}

// connected forgets everything unless c certainly reaches the same broker as
// before. One that was replaced has new queues under the old names.
func (s *sightings) connected(c *connection) {
	cluster, _ := c.client.Properties["cluster_name"].(string)
	s.mu.Lock()
	defer s.mu.Unlock()
	if cluster != s.cluster || time.Since(s.latest) > shortestRestart {
		s.first = nil
		s.cluster = cluster
	}
}

// saw notes that the address exists, and returns when it will have been saved.
func (s *sightings) saw(to transport.Address) (saved time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest = time.Now()
	if _, known := s.first[to]; !known {
		// A reply queue, or one that the broker named, is never a quorum queue.
		if s.trustOthers || !to.Topic && (strings.HasPrefix(to.Name, "amq.") || transport.IsReplyQueue(to.Name)) {
			return time.Time{}
		}
		s.add(to)
	}
	return s.first[to].Add(savingTime)
}

// renew notes that the address is being created.
func (s *sightings) renew(to transport.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.add(to)
}

// missed notes that the address was not there, and so is new if it appears.
func (s *sightings) missed(to transport.Address) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.trustOthers {
		delete(s.first, to)
	}
}

func (s *sightings) add(to transport.Address) {
	if s.first == nil {
		s.first = map[transport.Address]time.Time{}
	}
	for other := range s.first {
		if len(s.first) < mostSightings {
			break
		}
		delete(s.first, other)
	}
	s.first[to] = time.Now()
}

// awaitSaved is for an address that c has just shown to exist, in answer to a
// request made at asked. It returns once the broker has lived to save it.
func (s *sightings) awaitSaved(ctx context.Context, c *connection, to transport.Address, asked time.Time) error {
	saved := s.saw(to)
	if asked.After(saved) {
		return nil
	}
	if err := pause.For(ctx, time.Until(saved)); err != nil {
		return err
	}
	if err := c.roundTrip(ctx); err != nil {
		return err
	}
	s.saw(to)
	return nil
}
