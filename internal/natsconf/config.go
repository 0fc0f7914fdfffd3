// Package natsconf is what the transport and the store on NATS share: their
// URL, their connection, and what JetStream's errors mean.
//
// A [Client] dials when it is first used, and again after a [Conn] breaks. The
// library's own reconnecting is off, so nothing is buffered during an outage or
// sent after its caller was told that it failed, and whatever was subscribed on
// a Conn ends with it.
//
// NATS answers a publish that is not permitted, or that reaches a stream with no
// leader, with silence. So every wait here also ends when the server reports the
// denial, when the connection breaks, and after [Config.Timeout]. Writes never
// block, which lets every call obey its context.
package natsconf

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/claimbus/claimbus/internal/urls"
)

// Config says how to reach JetStream. Only Hosts is required.
type Config struct {
	Hosts   []string      // each "host" or "host:port", tried in turn
	Options []nats.Option // credentials and TLS
	Domain  string        // the JetStream domain
	// Replicas is for new streams. Zero means three on a cluster, and otherwise one.
	Replicas int
	// Timeout is how long the server may take to answer. Zero means 5 s.
	Timeout time.Duration
	// Heartbeat is the time between pings. A connection that is silent for three
	// is broken. Zero means 5 s.
	Heartbeat time.Duration
	// Monitor is the URL of a server's monitoring port, for [Client.Inspect].
	Monitor string
}

const (
	defaultTimeout   = 5 * time.Second
	defaultHeartbeat = 5 * time.Second
	maxReplicas      = 5
)

// FromURL reads nats://user:password@host1,host2/path?parameters, and returns
// the path without its slashes. The caller reads its own parameters from p, and
// then calls p.Err.
func FromURL(u *url.URL, p *urls.Params) (c Config, path string, err error) {
	c = Config{
		Hosts:     append(strings.Split(u.Host, ","), p.All("host")...),
		Domain:    p.String("domain", ""),
		Replicas:  p.Int("replicas", 0),
		Timeout:   p.Duration("timeout", 0),
		Heartbeat: p.Duration("heartbeat", 0),
		Monitor:   p.String("monitor", ""),
	}
	login, loginErr := loginOptions(u.User, p)
	secure, tlsErr := tlsOptions(p)
	if err := errors.Join(loginErr, tlsErr); err != nil {
		return Config{}, "", fmt.Errorf("nats:// URL: %w", err)
	}
	c.Options = append(login, secure...)
	if prefix := p.String("inbox_prefix", ""); prefix != "" {
		c.Options = append(c.Options, nats.CustomInboxPrefix(prefix))
	}
	return c, strings.Trim(u.Path, "/"), nil
}

func loginOptions(user *url.Userinfo, p *urls.Params) ([]nats.Option, error) {
	var options []nats.Option
	if password, ok := user.Password(); ok {
		options = append(options, nats.UserInfo(user.Username(), password))
	} else if user.Username() != "" {
		options = append(options, nats.Token(user.Username()))
	}
	if token := p.String("token", ""); token != "" {
		options = append(options, nats.Token(token))
	}
	// These errors leave out the path, in case it is the secret itself.
	creds, seed := p.String("creds", ""), p.String("nkey", "")
	if creds != "" {
		if _, err := os.ReadFile(creds); err != nil {
			return nil, fmt.Errorf(`parameter "creds" must be the path of a credentials file: %w`, errors.Unwrap(err))
		}
		options = append(options, nats.UserCredentials(creds))
	}
	if seed != "" {
		option, err := nats.NkeyOptionFromSeed(seed)
		if err != nil {
			return nil, errors.New(`parameter "nkey" must be the path of a readable file that holds a user's seed`)
		}
		options = append(options, option)
	}
	return options, nil
}

func tlsOptions(p *urls.Params) ([]nats.Option, error) {
	var options []nats.Option
	authority, cert, key := p.String("cacertfile", ""), p.String("certfile", ""), p.String("keyfile", "")
	if p.Bool("tls", false) {
		options = append(options, nats.Secure(&tls.Config{MinVersion: tls.VersionTLS12}))
	}
	if p.Bool("tls_first", false) {
		options = append(options, nats.TLSHandshakeFirst())
	}
	if authority != "" {
		options = append(options, nats.RootCAs(authority))
	}
	if (cert == "") != (key == "") {
		return nil, errors.New(`parameters "certfile" and "keyfile" go together`)
	}
	if cert != "" {
		options = append(options, nats.ClientCert(cert, key))
	}
	return options, nil
}

// checked fills in the defaults.
func (c Config) checked() (Config, error) {
	c.Timeout = cmp.Or(c.Timeout, defaultTimeout)
	c.Heartbeat = cmp.Or(c.Heartbeat, defaultHeartbeat)
	switch {
	case len(c.Hosts) == 0:
		return c, errors.New("no host is given")
	case c.Replicas < 0 || c.Replicas > maxReplicas:
		return c, fmt.Errorf("replicas must be from 1 to %d", maxReplicas)
	case c.Timeout < 0 || c.Heartbeat < 0:
		return c, errors.New("the timeout and the heartbeat must be positive")
	case strings.ContainsAny(c.Domain, ".*> \t\r\n"):
		return c, fmt.Errorf("%q is not the name of a JetStream domain", c.Domain)
	}
	for _, host := range c.Hosts {
		if u, err := url.Parse("nats://" + host); err != nil || u.Hostname() == "" || u.Host != host {
			return c, errors.New(`a host is empty, or is not "host" or "host:port"`)
		}
	}
	if u, err := url.Parse(c.Monitor); c.Monitor != "" && (err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https") {
		return c, errors.New("monitor must be a URL such as http://localhost:8222")
	}
	return c, nil
}
