// Package sftpstore keeps blobs in a folder on an SFTP server. Importing it
// registers sftp://.
package sftpstore

import (
	"context"
	"errors"
	"net/url"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/remote"
	"github.com/claimbus/claimbus/internal/urls"
)

func init() { blobstore.Register("sftp", open) }

// Config says where a store is, and how to log in.
type Config struct {
	// Address is the server's host:port.
	Address string
	// SSH has the user, the ways to authenticate, and the check of the host key.
	SSH *ssh.ClientConfig
	// Dir is a folder that exists. Unless it starts with "/", it is relative to
	// the folder that the login starts in.
	Dir string

	// Connections limits the calls that run at once, and is 8 if zero. A stream
	// that lasts longer than a moment gets a connection beyond the limit.
	Connections int
	// Timeout is how long the server may be silent, and is a minute if zero.
	Timeout time.Duration
	// NoCreate makes a Dir that holds no store yet unavailable.
	NoCreate bool
}

// New returns a store. It connects on first use.
func New(c Config) (*blobstore.Store, error) {
	if c.SSH == nil || c.SSH.HostKeyCallback == nil {
		return nil, errors.New("Config.SSH is required, with a HostKeyCallback")
	}
	driver, err := newDriver(remote.Config{
		Address: c.Address, Dir: c.Dir, Connections: c.Connections, Timeout: c.Timeout, NoCreate: c.NoCreate,
	}, *c.SSH)
	if err != nil {
		return nil, err
	}
	return blobstore.New(driver), nil
}

func newDriver(config remote.Config, client ssh.ClientConfig) (blobstore.Driver, error) {
	return remote.NewDriver(config, (&dialer{address: config.Address, config: client}).login)
}

func open(_ context.Context, u *url.URL) (blobstore.Driver, error) {
	params := urls.ParamsOf(u)
	keyFile, knownHosts, fingerprints := params.String("key", ""), params.String("known_hosts", ""), params.All("host_key")
	config := remote.ConfigOf(u, params, "22")
	if err := params.Err(); err != nil {
		return nil, err
	}
	if u.User.Username() == "" {
		return nil, errors.New("sftp:// needs a user, as in sftp://user@host/folder")
	}
	password, _ := u.User.Password()
	auth, err := authMethods(keyFile, password)
	if err != nil {
		return nil, err
	}
	checkHost, err := hostKeyCheck(knownHosts, fingerprints)
	if err != nil {
		return nil, err
	}
	return newDriver(config, ssh.ClientConfig{User: u.User.Username(), Auth: auth, HostKeyCallback: checkHost})
}
