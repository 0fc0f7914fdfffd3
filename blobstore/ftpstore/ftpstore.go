// Package ftpstore keeps blobs in a folder on an FTP server, with or without
// TLS. Importing it registers ftp:// and ftps://.
package ftpstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/remote"
	"github.com/claimbus/claimbus/internal/urls"
)

const implicitTLSPort = "990"

func init() {
	blobstore.Register("ftp", open)
	blobstore.Register("ftps", open)
}

// Config says where a store is, and how to log in.
type Config struct {
	// Address is the server's host:port.
	Address string
	// User is "anonymous" if empty.
	User     string
	Password string
	// Dir is a folder that exists. Unless it starts with "/", it is relative to
	// the folder that the login starts in.
	Dir string

	// TLS protects commands and data. If nil, everything goes in clear text, the
	// password included. Its ServerName defaults to the host in Address.
	TLS *tls.Config
	// ImplicitTLS starts TLS on connecting, rather than with AUTH TLS.
	ImplicitTLS bool

	// Connections limits the calls that run at once, and is 8 if zero. A stream
	// that lasts longer than a moment gets a connection beyond the limit.
	Connections int
	// Timeout is how long the server may be silent, and is a minute if zero.
	Timeout time.Duration
	// NoCreate makes a Dir that holds no store yet unavailable.
	NoCreate bool
}

// New returns a store. It connects on first use.
func New(config Config) (*blobstore.Store, error) {
	driver, err := newDriver(config)
	if err != nil {
		return nil, err
	}
	return blobstore.New(driver), nil
}

func newDriver(c Config) (blobstore.Driver, error) {
	if err := errors.Join(remote.CheckText("the user name", c.User), remote.CheckText("the password", c.Password)); err != nil {
		return nil, err
	}
	if c.ImplicitTLS && c.TLS == nil {
		return nil, errors.New("ImplicitTLS needs a TLS configuration")
	}
	c.User = cmp.Or(c.User, "anonymous")
	return remote.NewDriver(remote.Config{
		Address: c.Address, Dir: c.Dir, Connections: c.Connections, Timeout: c.Timeout, NoCreate: c.NoCreate,
	}, c.login)
}

func open(_ context.Context, u *url.URL) (blobstore.Driver, error) {
	var c Config
	params, port, caFile := urls.ParamsOf(u), "21", ""
	if u.Scheme == "ftps" {
		caFile = params.String("ca", "")
		c.ImplicitTLS = params.Bool("implicit", u.Port() == implicitTLSPort)
		if c.ImplicitTLS {
			port = implicitTLSPort
		}
		c.TLS = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	shared := remote.ConfigOf(u, params, port)
	if err := params.Err(); err != nil {
		return nil, err
	}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf(`parameter "ca": %w`, err)
		}
		c.TLS.RootCAs = x509.NewCertPool()
		if !c.TLS.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf(`parameter "ca": %s holds no PEM certificate`, caFile)
		}
	}
	c.Address = shared.Address
	c.Dir = shared.Dir
	c.Connections = shared.Connections
	c.Timeout = shared.Timeout
	c.NoCreate = shared.NoCreate
	c.User = u.User.Username()
	c.Password, _ = u.User.Password()
	return newDriver(c)
}
