package ftpstore

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/textproto"
	"path"
	"strings"

	"github.com/jlaffaye/ftp"

	"github.com/claimbus/claimbus/blobstore/internal/remote"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

func (c Config) login(line *remote.Line, dir string) (remote.Session, error) {
	server, err := ftp.Dial(c.Address, c.dialOptions(line)...)
	if err != nil {
		return nil, loginError("connect", err)
	}
	if err := server.Login(c.User, c.Password); err != nil {
		if reply, ok := errors.AsType[*textproto.Error](err); ok && c.Password != "" {
			reply.Msg = strings.ReplaceAll(reply.Msg, c.Password, "***") // a server may echo the command
		}
		return nil, loginError(fmt.Sprintf("log in as %q", c.User), err)
	}
	// Paths are absolute from here on, so that the current folder is free for
	// finding out whether a folder exists.
	if !path.IsAbs(dir) {
		home, err := server.CurrentDir()
		if err != nil {
			return nil, fmt.Errorf("ask for the login folder: %w", err)
		}
		dir = path.Join("/", home, dir)
	}
	s := &session{server: server, line: line, root: dir}
	if err := s.enter(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, remote.NoFolder(dir)
	} else if err != nil {
		return nil, fmt.Errorf("enter the store's folder: %w", err)
	}
	return s, nil
}

// loginError tells a refusal from a server that is down or busy. The library
// drops the code of a reply to USER, so what is left over counts as a refusal.
func loginError(step string, err error) error {
	var network net.Error
	code := replyCode(err)
	err = fmt.Errorf("%s: %w", step, err)
	if errors.As(err, &network) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || code != 0 && code < 500 {
		return err
	}
	return staged.Mark(err, fs.ErrPermission)
}

// dialOptions puts every connection on line. The library dials data
// connections only to the address of the control connection, and leaves their
// TLS to a dial function.
func (c Config) dialOptions(line *remote.Line) []ftp.DialOption {
	var options []ftp.DialOption
	secure := c.TLS.Clone()
	if secure != nil {
		host, _, _ := net.SplitHostPort(c.Address)
		secure.ServerName = cmp.Or(secure.ServerName, host)
		// Servers ask that a data connection resume its own login's TLS session.
		secure.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		if c.ImplicitTLS {
			options = append(options, ftp.DialWithTLS(secure))
		} else {
			options = append(options, ftp.DialWithExplicitTLS(secure))
		}
	}
	dialed := 0
	return append(options, ftp.DialWithDialFunc(func(_, address string) (net.Conn, error) {
		socket, err := line.Dial(address)
		switch dialed++; {
		case err != nil:
			return nil, err
		case secure != nil && dialed > 1:
			return &secureData{Conn: tls.Client(socket, secure), socket: socket}, nil
		case c.ImplicitTLS:
			return tls.Client(socket, secure), nil
		}
		return socket, nil
	}))
}

// secureData is a data connection under TLS.
type secureData struct {
	*tls.Conn
	socket *remote.Socket
	upload bool
}

func (d *secureData) Write(p []byte) (int, error) {
	d.upload = true
	return d.Conn.Write(p)
}

// Handshake is what the library calls for an empty upload.
func (d *secureData) Handshake() error {
	d.upload = true
	return d.Conn.Handshake()
}

// Close lets the server hang up first after an upload. Closing with its session
// tickets unread would reset the connection, and drop the end of the data. The
// reply to the command says how the transfer went, so errors here do not count.
func (d *secureData) Close() error {
	if d.upload && d.CloseWrite() == nil && d.socket.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, d.Conn)
	}
	_ = d.Conn.Close()
	return nil
}
