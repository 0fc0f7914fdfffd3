// Package remote is what FTP and SFTP stores share: a pool of logged-in
// sessions, a watch for silent servers, and the size check after an upload.
//
// A session serves one call at a time. It is kept only if that call went well,
// so that no call reads a reply that was meant for another.
package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
	"github.com/claimbus/claimbus/internal/urls"
)

const (
	defaultConnections = 8
	defaultTimeout     = time.Minute
)

// ErrServerFull marks the error of a login that the server has no room for.
var ErrServerFull = errors.New("the server has too many connections")

// Session is a logged-in connection.
type Session interface {
	staged.Conn
	// Size returns the length of a file.
	Size(name string) (int64, error)
	// Ping makes one round trip.
	Ping() error
	Close() error
}

// Config holds the settings that do not depend on the protocol. They are
// documented on each store's own Config.
type Config struct {
	Address     string
	Dir         string
	Connections int
	Timeout     time.Duration
	NoCreate    bool
}

// ConfigOf reads a URL. A path that is empty or starts with "/~/" is relative
// to the folder that the login starts in.
func ConfigOf(u *url.URL, params *urls.Params, defaultPort string) Config {
	dir := u.Path
	if dir == "/~" || strings.HasPrefix(dir, "/~/") {
		dir = "." + dir[len("/~"):]
	}
	return Config{
		Address:     net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), defaultPort)),
		Dir:         dir,
		Connections: params.Int("connections", 0),
		Timeout:     params.Duration("timeout", 0),
		NoCreate:    !params.Bool("create", true),
	}
}

// NewDriver checks config, and connects to nothing. login opens a session
// whose root is dir.
func NewDriver(config Config, login func(line *Line, dir string) (Session, error)) (blobstore.Driver, error) {
	host, port, _ := net.SplitHostPort(config.Address)
	if number, err := strconv.ParseUint(port, 10, 16); host == "" || number == 0 || err != nil {
		return nil, errors.New("the server's address needs a host, and a port from 1 to 65535")
	}
	if err := CheckText("the folder", config.Dir); err != nil {
		return nil, err
	}
	if config.Connections < 0 || config.Timeout < 0 {
		return nil, errors.New("neither Connections nor Timeout may be negative")
	}
	return staged.New(&pool{
		login:    func(line *Line) (Session, error) { return login(line, path.Clean(config.Dir)) },
		returned: make(chan struct{}),
		timeout:  cmp.Or(config.Timeout, defaultTimeout),
		slots:    make(chan struct{}, cmp.Or(config.Connections, defaultConnections)),
	}, !config.NoCreate), nil
}

// CheckText refuses text that could end a command early. It does not quote it.
func CheckText(what, text string) error {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%s holds a line break or another control character", what)
	}
	return nil
}

// NoFolder is the error for a root that is missing at login.
func NoFolder(dir string) error {
	return fmt.Errorf("the store's folder %q does not exist on the server", dir)
}
