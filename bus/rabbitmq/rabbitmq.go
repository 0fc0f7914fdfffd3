// Package rabbitmq is the transport for RabbitMQ 3.10 and later. Importing it
// registers the amqp:// and amqps:// schemes.
package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/hourly"
	"github.com/claimbus/claimbus/internal/redial"
)

const (
	// assumedLimit is the default max_message_size of RabbitMQ 4. AMQP does not
	// announce the true one.
	assumedLimit = 16 << 20
	maxBatch     = 256
	concurrency  = 8

	// longestNonASCIIName is in bytes. Looking up a missing queue with a much
	// longer such name crashes the connection on RabbitMQ 4.2.
	longestNonASCIIName = 128

	firstRedialPause   = 50 * time.Millisecond
	longestRedialPause = 5 * time.Second
)

// Transport is a RabbitMQ broker or cluster.
type Transport struct {
	// The broker stops reading from a connection that publishes during an
	// alarm, so consuming and declaring have a connection of their own.
	sending, receiving *redial.Holder[*connection]
	probing            *redial.Holder[*connection] // see countByAsking
	receivers          receiverPool                // starts with receiving

	server string // the first host
	seen   sightings
	silent silentQueues

	rivals         sync.Map // the queue of each *orderedReceiver that sees an unordered consumer
	refusesTimeout sync.Map // queues, see orderedArgs

	missingSince hourly.Map[string, time.Time] // delay queues, see countDelayed
}

var _ interface {
	transport.Transport
	transport.Pinger
	transport.Warner
	transport.Inspector
	transport.Locator
	transport.Planner
	transport.Remover
	transport.Unsubscriber
} = (*Transport)(nil)

// New returns a transport, which connects when it is first used. It takes no
// ready-made connection, because it must be able to replace one that breaks.
func New(config Config) (*Transport, error) {
	config, err := config.withDefaults()
	if err != nil {
		return nil, fmt.Errorf("RabbitMQ: %w", err)
	}
	t := &Transport{server: config.Hosts[0], seen: sightings{trustOthers: config.TrustNewQueues}}
	t.silent = silentQueues{probe: t.probe, queues: map[string]*silence{}}
	hold := func(purpose string, connected func(*connection)) *redial.Holder[*connection] {
		d := &dialer{config: config, name: config.ConnectionName + " " + purpose, connected: connected}
		return redial.New(d.dial, firstRedialPause, longestRedialPause)
	}
	t.sending = hold("sending", t.seen.connected)
	t.receiving = hold("receiving", t.seen.connected)
	t.probing = hold("probing", nil)
	t.receivers = receiverPool{
		holders: []*redial.Holder[*connection]{t.receiving},
		another: func(n int) *redial.Holder[*connection] { return hold(fmt.Sprint("receiving ", n), nil) },
	}
	return t, nil
}

// Caps implements [transport.Transport].
func (t *Transport) Caps() transport.Caps {
	return transport.Caps{
		System:         "rabbitmq",
		Topics:         true,
		InArrivalOrder: true,
		MaxBatch:       maxBatch,
		Concurrency:    concurrency,
		MaxDelay:       delaySteps[len(delaySteps)-1],
	}
}

// Server implements [transport.Locator]. The first host stands for a cluster.
func (t *Transport) Server(transport.Address) string { return t.server }

// Route implements [transport.Transport].
func (t *Transport) Route(to transport.Address) (transport.Route, error) {
	if err := checkNames(to.Name); err != nil {
		return transport.Route{}, err
	}
	return transport.Route{Name: to.Name, Limit: assumedLimit}, nil
}

// checkNames refuses what would break the connection, and what the broker
// would change: it invents a name for an empty one, and strips line ends.
func checkNames(names ...string) error {
	for _, name := range names {
		switch {
		case name == "":
			return errors.New("the queue or topic name is empty")
		case len(name) > maxShortString:
			return fmt.Errorf("the name %.40q… is over RabbitMQ's limit of %d bytes", name, maxShortString)
		case len(name) > longestNonASCIIName && utf8.RuneCountInString(name) < len(name):
			return fmt.Errorf("the name %.40q… is not ASCII, and so may have %d bytes at most", name, longestNonASCIIName)
		case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
			return fmt.Errorf("the name %q must be UTF-8 with no control characters", name)
		}
	}
	return nil
}

// Size implements [transport.Transport]. The broker counts only the body, but
// headers join the body where they may not fit a frame.
func (t *Transport) Size(_ transport.Address, e *transport.Envelope) int {
	if fitsNatively(e, smallestFrame) {
		return len(e.Body)
	}
	return transport.FrameSize(e)
}

// Ping implements [transport.Pinger]. It also fails while a queue that this
// transport has needed is silent, unless that is a delay queue.
func (t *Transport) Ping(ctx context.Context) error {
	if err := t.pingBroker(ctx); err != nil {
		return err
	}
	_, err := t.silent.checkAll()
	return err
}

// Warning implements [transport.Warner]. It names silent delay queues, which sends
// go round, and ordered queues that have an unordered consumer.
func (t *Transport) Warning() error {
	var problems []string
	for _, queue := range t.rivals.Range {
		problems = append(problems, rivalProblem(queue.(string))+"; "+rivalFix)
	}
	slices.Sort(problems)
	warning, _ := t.silent.checkAll()
	for _, problem := range slices.Compact(problems) {
		warning = errors.Join(warning, errors.New(problem))
	}
	return warning
}

// pingBroker can tell of an alarm only once the connection has published.
func (t *Transport) pingBroker(ctx context.Context) error {
	c, err := t.sending.Get(ctx)
	if err != nil {
		return err
	}
	if err := c.alarmed(); err != nil {
		return err
	}
	return c.roundTrip(ctx)
}

// Close implements [transport.Transport].
func (t *Transport) Close() error {
	var all sync.WaitGroup
	all.Go(t.sending.Close)
	all.Go(t.probing.Close)
	all.Go(t.receivers.close)
	all.Wait()
	return nil
}
