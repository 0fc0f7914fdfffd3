package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/tlsfiles"
	"github.com/claimbus/claimbus/internal/urls"
)

func init() {
	transport.Register("amqp", open)
	transport.Register("amqps", open)
}

// Config says how to reach a broker. Only Hosts is required.
type Config struct {
	// Hosts are the nodes of one cluster, each as host or host:port. They are
	// tried in turn.
	Hosts []string
	// Username and Password are both "guest" if Username and Password are empty.
	Username, Password string
	// ExternalAuth logs in with the client certificate in TLS, and no password.
	ExternalAuth bool
	// VirtualHost is "/" by default.
	VirtualHost string
	// TLS turns TLS on. Its ServerName is each host's own name by default.
	TLS *tls.Config
	// Heartbeat is 10 seconds by default, and 1 second at least. A connection
	// that is silent for twice as long is replaced.
	Heartbeat time.Duration
	// ConnectTimeout bounds connecting and logging in to one host. The default
	// is 10 seconds.
	ConnectTimeout time.Duration
	// ConnectionName starts the names that the broker shows for the
	// connections. The default is "claimbus".
	ConnectionName string
	// TrustNewQueues spares the first send to each queue or topic a wait of 1.5
	// seconds. It is safe on a cluster, and where nothing is sent to a queue in
	// the first seconds after another process created it.
	TrustNewQueues bool
	// Dial replaces [net.Dialer.DialContext], for a tunnel or a proxy.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

func (c Config) withDefaults() (Config, error) {
	switch {
	case len(c.Hosts) == 0:
		return c, errors.New("no host is given")
	case c.Heartbeat != 0 && (c.Heartbeat < time.Second || c.Heartbeat > time.Hour):
		return c, errors.New("the heartbeat must be from 1 second to 1 hour")
	case c.ConnectTimeout < 0:
		return c, errors.New("the connect timeout is negative")
	case c.ExternalAuth && c.TLS == nil:
		return c, errors.New("external authentication needs TLS")
	case len(c.VirtualHost) > maxShortString:
		return c, fmt.Errorf("the virtual host's name is over %d bytes", maxShortString)
	}
	defaultPort := "5672"
	if c.TLS != nil {
		defaultPort = "5671"
	}
	hosts := make([]string, len(c.Hosts))
	for i, host := range c.Hosts {
		u := url.URL{Host: host}
		name, port := u.Hostname(), cmp.Or(u.Port(), defaultPort)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil || name == "" || strings.ContainsAny(name, ",/@ ") {
			return c, fmt.Errorf("host %d is not one host or host:port (in a URL, add further nodes with ?host=)", i+1)
		}
		hosts[i] = net.JoinHostPort(name, port)
	}
	c.Hosts = hosts
	if c.Username == "" && c.Password == "" {
		c.Username = "guest"
		c.Password = "guest"
	}
	c.VirtualHost = cmp.Or(c.VirtualHost, "/")
	c.Heartbeat = cmp.Or(c.Heartbeat, 10*time.Second)
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, 10*time.Second)
	c.ConnectionName = cmp.Or(c.ConnectionName, "claimbus")
	if c.Dial == nil {
		c.Dial = new(net.Dialer).DialContext
	}
	return c, nil
}

func open(_ context.Context, u *url.URL) (transport.Transport, error) {
	config, err := configFromURL(u)
	if err != nil {
		return nil, err
	}
	return New(config)
}

// configFromURL uses the names and units of RabbitMQ's own URI parameters.
func configFromURL(u *url.URL) (Config, error) {
	params := urls.ParamsOf(u)
	c := Config{
		Hosts:          append([]string{cmp.Or(u.Host, "localhost")}, params.All("host")...),
		Username:       u.User.Username(),
		VirtualHost:    strings.TrimPrefix(u.Path, "/"),
		Heartbeat:      time.Duration(params.Int("heartbeat", 10)) * time.Second,
		ConnectTimeout: time.Duration(params.Int("connection_timeout", 0)) * time.Millisecond,
		ConnectionName: params.String("connection_name", ""),
		TrustNewQueues: params.Bool("trust_new_queues", false),
	}
	c.Password, _ = u.User.Password()
	mechanism := strings.ToLower(params.String("auth_mechanism", "plain"))
	c.ExternalAuth = mechanism == "external"
	files := tlsfiles.Files{
		Authority:  params.String("cacertfile", ""),
		Cert:       params.String("certfile", ""),
		Key:        params.String("keyfile", ""),
		ServerName: params.String("server_name_indication", ""),
	}
	err := params.Err()
	switch {
	case err != nil:
	case c.Heartbeat == 0:
		err = errors.New("heartbeats cannot be turned off: a dead connection would never be noticed")
	case mechanism != "plain" && !c.ExternalAuth:
		err = errors.New(`parameter "auth_mechanism" must be plain or external`)
	case u.Scheme == "amqps":
		c.TLS, err = files.Load()
	case files != tlsfiles.Files{}:
		err = errors.New("TLS parameters need an amqps:// URL")
	}
	return c, err
}
