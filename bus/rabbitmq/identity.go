package rabbitmq

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

// AMQP tells no identity: a default cluster name can be equal on two brokers,
// and differs between the nodes of one. So each queue gets an exchange that
// carries no message, and whose alternate exchange has a random name. The broker
// quotes that name when it refuses to declare the exchange without it.
//
// Both are named like delay queues, which an endpoint's permissions cover.

const (
	alternateExchange = "alternate-exchange"
	tokenLength       = 12
	// roomInRefusal is what a reply of 255 bytes leaves for the virtual host and
	// for the queue's name, which it has twice.
	roomInRefusal = 72
)

var quotedToken = regexp.MustCompile(fmt.Sprintf(`current is (?:the value )?'.*\.claimbus-delay\.(\w{%d})'`, tokenLength))

// IdentifyBroker implements [transport.BrokerIdentifier]. The ID is the virtual
// host, a cluster name that someone has set, and for a queue its random token.
func (t *Transport) IdentifyBroker(ctx context.Context, to transport.Address) (transport.Broker, error) {
	if err := checkNames(to.Name); err != nil {
		return transport.Broker{}, err
	}
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return transport.Broker{}, err
	}
	vhost := c.client.Config.Vhost
	cluster, _ := c.client.Properties["cluster_name"].(string)
	broker := transport.Broker{
		ID:   "rabbitmq/" + url.QueryEscape(vhost),
		Name: fmt.Sprintf("RabbitMQ %s at %s, virtual host %s", cluster, c.client.RemoteAddr(), vhost),
	}
	if !strings.Contains(cluster, "@") { // as in a node's name, which is the default
		broker.ID += "@" + url.QueryEscape(cluster)
	}
	if to.Topic {
		return broker, nil
	}
	token, err := c.identityOf(to.Name).token(ctx, c)
	if token != "" || errors.Is(err, transport.ErrDenied) {
		broker.ID += "/" + token
	}
	if errors.Is(err, transport.ErrDenied) || errors.Is(err, transport.ErrNoRoute) {
		err = nil
	}
	return broker, err
}

// DeclareIdentity implements [transport.IdentityDeclarer]. Only a queue has a token.
func (t *Transport) DeclareIdentity(ctx context.Context, to transport.Address) error {
	if err := checkNames(to.Name); err != nil || to.Topic {
		return err
	}
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return err
	}
	id := c.identityOf(to.Name)
	err = c.ensure(ctx, id.exchange().find, id.create)
	madeByAnother := matchRefusal(err, inequivalent) != nil
	if madeByAnother || errors.Is(err, transport.ErrDenied) {
		return nil
	}
	return err
}

// identity is the start of the names of a queue's two exchanges.
type identity string

func (c *connection) identityOf(queue string) identity {
	if 2*len(queue)+len(c.client.Config.Vhost) > roomInRefusal {
		digest := sha256.Sum256([]byte(queue))
		queue = fmt.Sprintf("%x", digest[:8])
	}
	return identity(queue + ".claimbus-delay.")
}

func (id identity) exchange() exchange { return exchange(id + "id") }

func (id identity) create(ch *amqp.Channel) error {
	args := amqp.Table{alternateExchange: string(id) + rand.Text()[:tokenLength]}
	return ch.ExchangeDeclare(string(id.exchange()), amqp.ExchangeFanout, true, false, true, false, args)
}

// token is empty if the exchange was made without one.
func (id identity) token(ctx context.Context, c *connection) (string, error) {
	if err := c.withChannel(ctx, id.exchange().find); err != nil {
		return "", err
	}
	err := c.withChannel(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(string(id.exchange()), amqp.ExchangeFanout, true, false, true, false, nil)
	})
	if match := matchRefusal(err, quotedToken); match != nil {
		return match[1], nil
	}
	if reply := brokerError(err); reply != nil && reply.Code == amqp.PreconditionFailed {
		return "", nil
	}
	return "", err
}

var inequivalent = regexp.MustCompile(`inequivalent arg`)

// removeIdentity leaves the exchange to a user who may not delete it.
func (t *Transport) removeIdentity(ctx context.Context, queue string) error {
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return err
	}
	err = c.withChannel(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDelete(string(c.identityOf(queue).exchange()), false, false)
	})
	if errors.Is(err, transport.ErrDenied) {
		return nil
	}
	return err
}
