package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	amqp "github.com/rabbitmq/amqp091-go"
)

// largestFrame is RabbitMQ's default frame_max, and what other clients accept.
const largestFrame = 128 << 10

// dialer connects to a cluster. Its dial never runs twice at once.
type dialer struct {
	config    Config
	name      string
	connected func(*connection) // if not nil, runs before a connection is used
	next      int               // the host to try first
}

// dial tries each host once, starting after the one that it last used.
func (d *dialer) dial(ctx context.Context) (*connection, error) {
	var errs []error
	for range d.config.Hosts {
		host := d.config.Hosts[d.next]
		d.next = (d.next + 1) % len(d.config.Hosts)
		c, err := d.dialHost(ctx, host)
		if err == nil {
			if d.connected != nil {
				d.connected(c)
			}
			return c, nil
		}
		errs = append(errs, fmt.Errorf("connect to RabbitMQ at %s: %w", host, explain(err)))
	}
	return nil, errors.Join(errs...)
}

func (d *dialer) dialHost(ctx context.Context, host string) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, d.config.ConnectTimeout)
	defer cancel()
	s, err := d.openSocket(ctx, host)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { s.Fail(errors.New("the broker did not answer in time")) })
	client, err := amqp.Open(s, d.clientConfig())
	stop()
	if err != nil {
		// The client blames the password or virtual host for any broken handshake.
		if cause := s.Err(); cause != nil && brokerError(err) == nil {
			err = cause
		}
		_ = s.Close()
		return nil, err
	}
	return newConnection(client, s), nil
}

func (d *dialer) openSocket(ctx context.Context, host string) (*socket, error) {
	raw, err := d.config.Dial(ctx, "tcp", host)
	if err != nil {
		return nil, err
	}
	stream := raw
	if d.config.TLS != nil {
		config := d.config.TLS.Clone()
		name, _, _ := net.SplitHostPort(host)
		config.ServerName = cmp.Or(config.ServerName, name)
		secure := tls.Client(raw, config)
		if err := secure.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, err
		}
		stream = secure
	}
	return newSocket(raw, stream, 2*d.config.Heartbeat), nil
}

func (d *dialer) clientConfig() amqp.Config {
	properties := amqp.Table{"product": "claimbus", "platform": "Go", "connection_name": d.name}
	var auth amqp.Authentication = &amqp.PlainAuth{Username: d.config.Username, Password: d.config.Password}
	if d.config.ExternalAuth {
		auth = &amqp.ExternalAuth{}
	}
	return amqp.Config{
		SASL:       []amqp.Authentication{explicitRefusal{auth, properties}},
		Vhost:      d.config.VirtualHost,
		FrameSize:  largestFrame,
		Heartbeat:  d.config.Heartbeat,
		Properties: properties,
		Locale:     "en_US",
	}
}

// explicitRefusal asks the broker to say so when it refuses a login. Otherwise
// it just hangs up, and a wrong password looks like an outage. The client
// overwrites the capabilities that it is given, and then calls Response, which
// is thus the only place to add one.
type explicitRefusal struct {
	amqp.Authentication
	properties amqp.Table
}

func (a explicitRefusal) Response() string {
	if capabilities, ok := a.properties["capabilities"].(amqp.Table); ok {
		capabilities["authentication_failure_close"] = true
	}
	return a.Authentication.Response()
}
