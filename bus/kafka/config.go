package kafka

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/tlsfiles"
	"github.com/claimbus/claimbus/internal/urls"
)

func init() { transport.Register("kafka", open) }

// defaultKeep is Kafka's own retention.
const defaultKeep = 7 * 24 * time.Hour

// Config says how to reach a cluster. Only Hosts is required.
type Config struct {
	// Hosts are some brokers of one cluster, each as host or host:port.
	Hosts []string
	// TLS turns TLS on. Its ServerName is each broker's own name by default.
	TLS *tls.Config
	// SASL logs in, with any mechanism of franz-go's.
	SASL sasl.Mechanism
	// Options go to each franz-go client, for such things as a logger, a dialer or
	// a rack. The driver's own settings for acknowledgements, groups and offsets win.
	Options []kgo.Opt

	// Partitions is how many a new topic gets, and so how many instances can
	// share it. The default is 6.
	Partitions int
	// Replicas is how many a new topic gets. The default is 3, or as many as a
	// smaller cluster has brokers.
	Replicas int
	// Keep is how long a record stays after it was sent, for other consumers, even
	// if every endpoint has handled it. The default is Kafka's own 7 days.
	Keep time.Duration
	// Registry names the topic that holds subscriptions. All who share a topic
	// must use the same. The default is "claimbus-registry".
	Registry string

	// SessionTimeout is how long a dead instance keeps its partitions. The
	// default is 20 seconds.
	SessionTimeout time.Duration
	// Handover is how long a partition that moves to another instance waits for
	// its running handlers, which are then cancelled. The default is 30 seconds.
	Handover time.Duration
}

func (c Config) withDefaults() (Config, error) {
	c.Partitions = cmp.Or(c.Partitions, 6)
	c.Keep = cmp.Or(c.Keep, defaultKeep)
	c.Registry = cmp.Or(c.Registry, "claimbus-registry")
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 20*time.Second)
	c.Handover = cmp.Or(c.Handover, 30*time.Second)
	switch {
	case len(c.Hosts) == 0:
		return c, errors.New("no host is given")
	case c.Partitions < 0 || c.Partitions > 10_000:
		return c, errors.New("partitions must be from 1 to 10,000")
	case c.Replicas < 0 || c.Replicas > math.MaxInt8:
		return c, fmt.Errorf("replicas must be from 1 to %d", math.MaxInt8)
	case c.Keep < 0:
		return c, errors.New("the time to keep records is negative")
	case c.SessionTimeout < time.Second || c.SessionTimeout > time.Hour:
		return c, errors.New("the session timeout must be from 1 second to 1 hour")
	case c.Handover < 0 || c.Handover > 24*time.Hour:
		return c, errors.New("the handover must be positive, and 24 hours at most")
	}
	if err := checkName(c.Registry); err != nil {
		return c, fmt.Errorf("registry: %w", err)
	}
	c.Hosts = slices.Clone(c.Hosts)
	for i, host := range c.Hosts {
		u := url.URL{Host: host}
		name, port := u.Hostname(), cmp.Or(u.Port(), "9092")
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || name == "" || strings.ContainsAny(name, ",/@ ") {
			return c, fmt.Errorf("host %d is not one host or host:port", i+1)
		}
		c.Hosts[i] = net.JoinHostPort(name, port)
	}
	return c, nil
}

// newClient returns a client that works until ctx ends.
func (c Config) newClient(ctx context.Context, own ...kgo.Opt) (*kgo.Client, error) {
	options := []kgo.Opt{kgo.SeedBrokers(c.Hosts...), kgo.ClientID("claimbus"), kgo.DisableClientMetrics(), kgo.MetadataMinAge(250 * time.Millisecond)}
	if c.TLS != nil {
		options = append(options, kgo.DialTLSConfig(c.TLS))
	}
	if c.SASL != nil {
		options = append(options, kgo.SASL(c.SASL))
	}
	return kgo.NewClient(slices.Concat(options, c.Options, own, []kgo.Opt{kgo.WithContext(ctx)})...)
}

func open(_ context.Context, u *url.URL) (transport.Transport, error) {
	config, err := configFromURL(u)
	if err != nil {
		return nil, err
	}
	return New(config)
}

func configFromURL(u *url.URL) (Config, error) {
	params := urls.ParamsOf(u)
	c := Config{
		Hosts:          append(strings.Split(cmp.Or(u.Host, "localhost"), ","), params.All("host")...),
		Options:        []kgo.Opt{kgo.ClientID(params.String("client_id", "claimbus"))},
		Partitions:     params.Int("partitions", 0),
		Replicas:       params.Int("replicas", 0),
		Keep:           params.Duration("keep", 0),
		Registry:       params.String("registry", ""),
		SessionTimeout: params.Duration("session_timeout", 0),
		Handover:       params.Duration("handover", 0),
	}
	mechanism := strings.ToLower(params.String("sasl", ""))
	files := tlsfiles.Files{
		Authority:  params.String("cacertfile", ""),
		Cert:       params.String("certfile", ""),
		Key:        params.String("keyfile", ""),
		ServerName: params.String("server_name", ""),
	}
	hasFiles := files != tlsfiles.Files{}
	// A password goes in the clear only where the URL says so.
	secure := params.Bool("tls", hasFiles || u.User != nil)
	if err := params.Err(); err != nil {
		return c, err
	}

	var err error
	c.SASL, err = login(u.User, mechanism)
	switch {
	case err != nil:
	case strings.Trim(u.Path, "/") != "":
		err = errors.New("it takes no path: name the queue or topic where you send or receive")
	case secure:
		c.TLS, err = files.Load()
	case hasFiles:
		err = errors.New("it has TLS parameters, and tls=false")
	}
	if err != nil {
		return c, fmt.Errorf("kafka:// URL: %w", err)
	}
	return c, nil
}

func login(user *url.Userinfo, mechanism string) (sasl.Mechanism, error) {
	name := user.Username()
	password, _ := user.Password()
	switch {
	case user == nil && mechanism == "":
		return nil, nil
	case name == "" || password == "":
		return nil, errors.New("a login needs both a user name and a password, as in kafka://user:password@host")
	case mechanism == "plain":
		return plain.Auth{User: name, Pass: password}.AsMechanism(), nil
	case mechanism == "scram-sha-256":
		return scram.Auth{User: name, Pass: password}.AsSha256Mechanism(), nil
	case mechanism == "scram-sha-512":
		return scram.Auth{User: name, Pass: password}.AsSha512Mechanism(), nil
	}
	return nil, errors.New(`a login needs the parameter "sasl", which must be plain, scram-sha-256 or scram-sha-512`)
}
