package bus

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// Size limits of common brokers. Set one as [Config.MaxMessageSize] to develop
// against a production limit on any transport.
const (
	LimitAzureQueue = 64 << 10
	LimitServiceBus = 256 << 10
	LimitSQSClassic = 256 << 10
	LimitMSMQ       = 4 << 20
)

// Limits on what a sender may pass.
const (
	// MinMessageSize is the lowest [Config.MaxMessageSize]. It has room for a
	// claim and the bus's own headers.
	MinMessageSize = 1 << 10
	// MaxHeaderBytes is the most that a message's user headers can have, names
	// and values together. They must also fit the broker's limit.
	MaxHeaderBytes = 32 << 10
	// MaxNameBytes is the longest message ID or type name.
	MaxNameBytes = 255
)

// Config sets up a [Bus]. A transport and a store are required; any other zero
// value is a safe default.
type Config struct {
	// TransportURL names the broker, such as amqp://host or sqlite://queue.db.
	// The driver's package must be imported.
	TransportURL string
	// Transport replaces TransportURL. Close leaves it open.
	Transport transport.Transport
	// StoreURL names the blob store, such as s3://bucket/prefix or a folder.
	// The driver's package must be imported. Give each broker a prefix of its
	// own: two that share one lose nothing, but keep each other's blobs.
	StoreURL string
	// Store replaces StoreURL. Close leaves it open.
	Store *blobstore.Store

	// MaxMessageSize is the largest envelope to give the broker, if the
	// broker's own limit is not lower. The default is 1 MiB.
	MaxMessageSize int
	// Retention is how long a blob stays, at least, after its message is due.
	// The default is 14 days.
	Retention time.Duration
	// MaxBytesInFlight bounds each of: sends being encoded, sends that wait for
	// the broker, retries that do, an endpoint's prefetched messages, and all
	// messages being handled. A larger message goes alone. So that no queue waits
	// for another, each may always use a sixteenth, or one message. The default
	// is 256 MiB.
	MaxBytesInFlight int64
	// MaxMemory is the largest message, without its streamed Blobs, that is
	// sent or handled. The default is 1 GiB.
	MaxMemory int64
	// ShutdownTimeout is how long running handlers and accepted sends get to
	// finish. The default is 20 seconds.
	ShutdownTimeout time.Duration
	// NoDeclare makes the bus create nothing on the broker.
	NoDeclare bool
	// DeclareReplyQueue lets [Request] create its temporary queue despite NoDeclare.
	DeclareReplyQueue bool
	// ForeignQueues are read by something other than a claimbus endpoint, which
	// cannot say when it has caught up. Their blobs stay for Retention only.
	// List the subscribers of a topic here too, if they are such queues.
	ForeignQueues []string
	// ForeignTopics have no claimbus endpoint among their subscribers.
	ForeignTopics []string

	// Pack names the queues and topics on which messages that are waiting together
	// travel as one broker message. That is faster, and costs fewer requests. Each
	// is still handled, retried and given up on by itself. Endpoints need no
	// setting, but other software and the first release cannot read a pack.
	Pack []string

	// SendRate limits sends, in messages a second. The default is no limit.
	SendRate float64
	// RecoveryRate limits retries, dead letters and replays, which never wait
	// for SendRate. The default is 1,000 a second; use math.Inf(1) for no limit.
	RecoveryRate float64
	// Spool, if set, takes the sends that the broker cannot take now, so that
	// they succeed through an outage or a pause. See package outbox/spool.
	Spool Spool

	// Serializer encodes what is sent. The default is codec.JSON.
	Serializer codec.Serializer
	// Accept lists what else endpoints decode, besides Serializer, JSON and Raw.
	Accept []codec.Serializer
	// Compressor replaces the default: Snappy, or Zstd where only that keeps a
	// message inline.
	Compressor *codec.Compressor
	// Cipher encrypts bodies, blobs and dead letters, and makes endpoints refuse
	// plaintext. Headers stay readable. See package encrypt.
	Cipher codec.Cipher
	// AcceptPlaintext lets endpoints take unencrypted messages during a migration.
	AcceptPlaintext bool
	// Resolvers read other libraries' claim checks.
	Resolvers []transport.Resolver
	// TypeHeader and IDHeader name the headers in which other software puts a
	// message's type and ID. Their letter case does not matter.
	TypeHeader, IDHeader string

	// SendMiddleware and HandleMiddleware wrap every send and every handler.
	// The first is outermost.
	SendMiddleware   []SendMiddleware
	HandleMiddleware []HandleMiddleware
	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

func (c Config) withDefaults() (Config, error) {
	err := errors.Join(
		exactlyOne("TransportURL", c.TransportURL != "", "Transport", c.Transport != nil),
		exactlyOne("StoreURL", c.StoreURL != "", "Store", c.Store != nil),
		notNegative("MaxBytesInFlight", c.MaxBytesInFlight),
		notNegative("ShutdownTimeout", c.ShutdownTimeout),
		notNegative("SendRate", c.SendRate),
		notNegative("RecoveryRate", c.RecoveryRate),
	)
	if c.MaxMessageSize != 0 && c.MaxMessageSize < MinMessageSize {
		err = errors.Join(err, fmt.Errorf("the MaxMessageSize is %d bytes, and must be at least %d", c.MaxMessageSize, MinMessageSize))
	}
	c.MaxMessageSize = cmp.Or(c.MaxMessageSize, 1<<20)
	c.MaxBytesInFlight = cmp.Or(c.MaxBytesInFlight, 256<<20)
	c.ShutdownTimeout = cmp.Or(c.ShutdownTimeout, 20*time.Second)
	c.RecoveryRate = cmp.Or(c.RecoveryRate, 1000)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Serializer == nil {
		c.Serializer = codec.JSON
	}
	return c, err
}

// foreign returns the destinations whose readers write no marks.
func (c Config) foreign() (map[databus.Destination]bool, error) {
	foreign := map[databus.Destination]bool{wire.Replies: true}
	for _, queue := range c.ForeignQueues {
		route, err := c.Transport.Route(transport.Address{Name: queue})
		if err != nil {
			return nil, fmt.Errorf("ForeignQueues: %w", err)
		}
		foreign[databus.Queue(route.Name)] = true
	}
	for _, topic := range c.ForeignTopics {
		route, err := c.Transport.Route(transport.Address{Name: topic, Topic: true})
		if err != nil {
			return nil, fmt.Errorf("ForeignTopics: %w", err)
		}
		foreign[databus.Topic(route.Name)] = true
	}
	return foreign, nil
}

// packed returns the destinations that Pack names. A name stands for its queue and
// for its topic, as far as the broker can have them.
func (c Config) packed(foreign map[databus.Destination]bool) (map[databus.Destination]bool, error) {
	packed := map[databus.Destination]bool{}
	for _, name := range c.Pack {
		if strings.TrimSpace(name) == "" {
			return nil, errors.New("a name in Pack is empty")
		}
		queue, queueErr := c.Transport.Route(transport.Address{Name: name})
		topic, topicErr := c.Transport.Route(transport.Address{Name: name, Topic: true})
		if queueErr != nil && topicErr != nil {
			return nil, fmt.Errorf("cannot Pack %.300q: %w", name, queueErr)
		}
		if transport.IsReplyQueue(queue.Name) {
			return nil, fmt.Errorf("cannot Pack %.300q: replies travel alone", name)
		}
		var named []databus.Destination
		if queueErr == nil {
			named = append(named, databus.Queue(queue.Name))
		}
		if topicErr == nil {
			named = append(named, databus.Topic(topic.Name))
		}
		for _, to := range named {
			if queue.Foreign || topic.Foreign || foreign[to] {
				return nil, fmt.Errorf("cannot Pack %.300q: other software reads it, and only an endpoint can open a pack", name)
			}
			packed[to] = true
		}
	}
	return packed, nil
}

func exactlyOne(a string, hasA bool, b string, hasB bool) error {
	if hasA == hasB {
		return fmt.Errorf("set exactly one of %s and %s", a, b)
	}
	return nil
}

func notNegative[T ~int | ~int64 | ~float64](field string, value T) error {
	if value >= 0 { // NaN is not
		return nil
	}
	return fmt.Errorf("the %s is %v, and must not be negative", field, value)
}

func atMost(field string, value, limit int) error {
	if value <= limit {
		return notNegative(field, value)
	}
	return fmt.Errorf("the %s is %d, and must be at most %d", field, value, limit)
}

// newLimiter returns nil for no limit. Bursts are a tenth of a second's worth.
func newLimiter(perSecond float64) *rate.Limiter {
	if perSecond == 0 || math.IsInf(perSecond, 1) {
		return nil
	}
	return rate.NewLimiter(rate.Limit(perSecond), int(min(max(perSecond/10, 1), 1e6)))
}
