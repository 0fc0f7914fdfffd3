package ftpstore

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/textproto"
	"path"
	"strings"

	"github.com/claimbus/claimbus/blobstore/internal/remote"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

func (c Config) login(line *remote.Line, dir string) (remote.Session, error) {
	server, err := c.connect(line)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", loginKind(err))
	}
	if err := server.authenticate(c.User, c.Password); err != nil {
		return nil, fmt.Errorf("log in as %q: %w", c.User, err)
	}
	if err := server.negotiate(); err != nil {
		return nil, fmt.Errorf("set up the session: %w", loginKind(err))
	}
	// Paths are absolute from here on, so that the current folder is free for
	// finding out whether a folder exists.
	if !path.IsAbs(dir) {
		home, err := server.currentDir()
		if err != nil {
			return nil, fmt.Errorf("ask for the login folder: %w", err)
		}
		dir = path.Join("/", home, dir)
	}
	s := &session{server: server, root: dir}
	if err := s.enter(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, remote.NoFolder(dir)
	} else if err != nil {
		return nil, fmt.Errorf("enter the store's folder: %w", err)
	}
	return s, nil
}

// connect reads the greeting, and starts TLS.
func (c Config) connect(line *remote.Line) (*client, error) {
	socket, err := line.Dial(c.Address)
	if err != nil {
		return nil, err
	}
	server := &client{line: line, secure: c.TLS.Clone()}
	server.host, _, _ = net.SplitHostPort(socket.RemoteAddr().String())
	if server.secure != nil {
		host, _, _ := net.SplitHostPort(c.Address)
		server.secure.ServerName = cmp.Or(server.secure.ServerName, host)
		// Servers ask that a data connection resume its own login's TLS session.
		server.secure.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	}
	server.use(socket)
	if c.ImplicitTLS {
		server.use(tls.Client(socket, server.secure))
	}
	code, _, err := server.reply(done)
	if code/100 == started { // "ready in a moment"
		_, _, err = server.reply(done)
	}
	if err != nil || c.TLS == nil || c.ImplicitTLS {
		return server, err
	}
	if _, err := server.do("AUTH", "TLS"); replyCode(err) >= 500 {
		return nil, staged.Mark(err, fs.ErrPermission) // it has no TLS
	} else if err != nil {
		return nil, err
	}
	secured := tls.Client(socket, server.secure)
	server.use(secured)
	return server, secured.Handshake()
}

func (c *client) authenticate(user, password string) error {
	code, _, err := c.send(done, "USER", user)
	if code/100 == goOn {
		_, err = c.do("PASS", password)
	}
	err = loginKind(err)
	if reply, ok := errors.AsType[*textproto.Error](err); ok && password != "" {
		reply.Msg = strings.ReplaceAll(reply.Msg, password, "***") // a server may echo the command
	}
	return err
}

// loginKind goes by a reply's words, since 530 stands both for a wrong password
// and for a server that is busy.
func loginKind(err error) error {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case says(err, fullPhrases...):
		return staged.Mark(err, remote.ErrServerFull)
	case untrusted, replyCode(err) >= 500 && says(err, badLoginPhrases...):
		return staged.Mark(err, fs.ErrPermission)
	}
	return err
}

// negotiate learns the server's features, and sets how data is sent.
func (c *client) negotiate() error {
	c.features = map[string]bool{}
	text, err := c.do("FEAT")
	if err != nil && replyCode(err) < 500 { // an old server has no such command
		return err
	}
	for line := range strings.Lines(strings.ToUpper(text)) {
		if words := strings.Fields(line); len(words) > 0 {
			c.features[words[0]] = true
		}
	}
	if c.features["UTF8"] {
		_, _ = c.do("OPTS UTF8 ON") // some refuse, because it is always on
	}
	commands := []string{"TYPE I"}
	if c.secure != nil {
		commands = append(commands, "PBSZ 0", "PROT P")
	}
	for _, command := range commands {
		if _, err := c.do(command); err != nil {
			return err
		}
	}
	return nil
}

func (c *client) currentDir() (string, error) {
	text, err := c.do("PWD")
	if err != nil {
		return "", err
	}
	first, last := strings.Index(text, `"`), strings.LastIndex(text, `"`)
	if first == last {
		return "", fmt.Errorf("the reply names no folder: %q", text)
	}
	return strings.ReplaceAll(text[first+1:last], `""`, `"`), nil
}
