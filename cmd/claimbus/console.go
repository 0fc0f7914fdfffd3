package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/console"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/bus/ops/promops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/internal/ledger"
)

// consoleMemory is the garbage collector's target, unless GOMEMLIMIT is set.
const consoleMemory = 192 << 20

type consoleCommand struct {
	Listen        string         `placeholder:"ADDRESS" default:"127.0.0.1:8642" help:"Where to listen (default: ${default}). Beyond loopback, it needs --login or --proxy-header."`
	AllowChanges  bool           `help:"Let users replay, archive and discard letters."`
	AllowPayloads bool           `help:"Let users see bodies and download blobs. Editing needs both flags."`
	Login         string         `env:"CLAIMBUS_CONSOLE_LOGIN" placeholder:"NAME:PASSWORD" help:"Ask for this name and password. The variable keeps it out of the process list."`
	ProxyHeader   string         `placeholder:"HEADER" help:"Take the user's name from this header, which a proxy sets."`
	ProxyFrom     []netip.Prefix `placeholder:"CIDR" help:"The proxy's addresses, such as 127.0.0.1/32."`
	Host          []string       `placeholder:"NAME" help:"A name by which browsers reach the console, besides localhost and IP addresses."`
	TLSCert       string         `name:"tls-cert" and:"tls" placeholder:"FILE" help:"Serve HTTPS with this certificate."`
	TLSKey        string         `name:"tls-key" and:"tls" placeholder:"FILE" help:"The certificate's key."`
	cli.Existing
}

func (*consoleCommand) Help() string {
	return `It prints a link with a random token, and is read-only unless a flag says otherwise.
With no transport, it does all but replay and show the depth of queues.

Examples:

    claimbus console --allow-changes --allow-payloads
    claimbus console --listen :8642 --host ops.example.com --proxy-header X-Forwarded-User --proxy-from 10.0.0.0/24`
}

func (c *consoleCommand) Run(ctx context.Context, env *cli.Env) error {
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return cli.Usagef("--listen must look like 127.0.0.1:8642: %v", err)
	}
	authorize, token, err := c.authorizer(address)
	if err != nil {
		return err
	}
	config, err := c.open(ctx, env)
	if err != nil {
		return err
	}
	config.Authorize = authorize
	handler, err := console.New(config)
	if err != nil {
		return err
	}
	defer handler.Close()
	listener, link, err := c.listen(address)
	if err != nil {
		return err
	}
	if token != "" {
		link += "?token=" + token
	}
	c.announce(env, address, link)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(consoleMemory)
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(env.Logger.Handler(), slog.LevelWarn),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// authorizer returns a token too, if users need one.
func (c *consoleCommand) authorizer(address *net.TCPAddr) (_ console.Authorizer, token string, _ error) {
	user := console.User{CanChange: c.AllowChanges, CanSeePayloads: c.AllowPayloads}
	switch {
	case c.Login != "" && c.ProxyHeader != "":
		return nil, "", cli.Usagef("set a login or --proxy-header, and not both")
	case (c.ProxyHeader == "") != (len(c.ProxyFrom) == 0):
		return nil, "", cli.Usagef("--proxy-header and --proxy-from go together, since anybody can send a header")
	case c.ProxyHeader != "":
		return console.ProxyLogin(c.ProxyHeader, c.ProxyFrom, user), "", nil
	case c.Login != "":
		name, password, _ := strings.Cut(strings.TrimRight(c.Login, "\r\n"), ":")
		if name == "" || len(password) < 12 {
			return nil, "", cli.Usagef("the login must be NAME:PASSWORD, with a password of 12 characters or more")
		}
		user.Name = name
		return console.PasswordLogin(password, user), "", nil
	case !address.IP.IsLoopback():
		return nil, "", cli.Usagef("other machines can reach %s: set CLAIMBUS_CONSOLE_LOGIN, or --proxy-header and --proxy-from", c.Listen)
	}
	user.Name = ledger.LocalUser()
	token = rand.Text()
	return console.TokenLogin(token, user), token, nil
}

func (c *consoleCommand) open(ctx context.Context, env *cli.Env) (config console.Config, err error) {
	config = console.Config{
		Hosts: c.Host, Metrics: func(m *ops.Monitor) http.Handler { return promops.Handler(m) },
		Monitor: ops.MonitorConfig{Limits: ops.Limits{NoJanitor: env.Embedded}, KeepHistory: c.AllowChanges},
	}
	store, err := c.OpenStore(ctx, env)
	if err != nil {
		return config, err
	}
	if env.Transport == "" {
		config.Store = store
		config.Cipher, err = env.Cipher()
		return config, err
	}
	if err := cli.CheckExists(env.Transport); err != nil && !c.AllowEmpty {
		return config, fmt.Errorf("--transport: %w", err)
	}
	config.Bus, err = env.OpenBus(ctx, bus.Config{Store: store})
	return config, err
}

func (c *consoleCommand) listen(address *net.TCPAddr) (_ net.Listener, link string, _ error) {
	var secure *tls.Config
	if c.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
		if err != nil {
			return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, "", fmt.Errorf("%w: choose another address with --listen", err)
	}
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	if address.IP == nil || address.IP.IsUnspecified() {
		host = "localhost"
	}
	if secure != nil {
		return tls.NewListener(listener, secure), "https://" + net.JoinHostPort(host, port) + "/", nil
	}
	return listener, "http://" + net.JoinHostPort(host, port) + "/", nil
}

func (c *consoleCommand) announce(env *cli.Env, address *net.TCPAddr, link string) {
	if env.JSON {
		env.Out.JSON(map[string]string{"url": link})
	} else {
		env.Out.Line("The console is at %s", link)
	}
	if !c.AllowChanges {
		env.Err.Line("It is read-only. Add --allow-changes to replay, archive and discard.")
	}
	if c.Login != "" && c.TLSCert == "" && !address.IP.IsLoopback() {
		env.Err.Line("The password travels unencrypted, unless a proxy adds TLS. See --tls-cert.")
	}
}
