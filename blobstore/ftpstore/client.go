package ftpstore

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"regexp"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/blobstore/internal/remote"
)

// The first digit of a reply's code, as in RFC 959.
const (
	anyReply = 0
	started  = 1
	done     = 2
	goOn     = 3
)

const maxReplyBytes = 1 << 20

// client sends commands and opens data connections. It is built on net/textproto
// and not on an FTP library, because those drop what shows that a listing is not
// whole: the text of its last reply, and the lines that they cannot parse.
type client struct {
	line     *remote.Line
	host     string      // the server's IP address
	secure   *tls.Config // nil for clear text
	features map[string]bool
	onlyPASV bool

	control net.Conn
	limit   *io.LimitedReader
	replies *textproto.Reader
	broken  error // after which a reply could be taken for that of another command
}

func (c *client) use(control net.Conn) {
	c.control = control
	c.limit = &io.LimitedReader{R: control}
	c.replies = textproto.NewReader(bufio.NewReader(c.limit))
}

// reply reads one. If it is not of the wanted class, the error is a *textproto.Error.
func (c *client) reply(want int) (code int, text string, err error) {
	c.limit.N = maxReplyBytes
	code, text, err = c.replies.ReadResponse(want)
	if c.limit.N <= 0 {
		err = errors.New("the server's reply is longer than 1 MiB")
	}
	if err != nil && replyCode(err) == 0 {
		c.broken = err
	}
	return code, text, err
}

// send sends a command, and reads its first reply.
func (c *client) send(want int, command ...string) (code int, text string, err error) {
	if c.broken != nil {
		return 0, "", c.broken
	}
	line := strings.Join(command, " ")
	if err := remote.CheckText("a command", line); err != nil {
		return 0, "", err
	}
	if _, err := io.WriteString(c.control, line+"\r\n"); err != nil {
		c.broken = err
		return 0, "", err
	}
	return c.reply(want)
}

// do runs a command that has one reply, and returns its text.
func (c *client) do(command ...string) (string, error) {
	code, text, err := c.send(done, command...)
	if code/100 == started {
		c.broken = err
	}
	return text, err
}

var (
	extendedPort = regexp.MustCompile(`\|\|\|(\d{1,5})\|`)
	passivePort  = regexp.MustCompile(`(?:\d+,){4}(\d{1,3}),(\d{1,3})`)
)

// dataPort asks where to connect. The host in a reply to PASV is ignored: it is
// often wrong behind NAT, and could lead anywhere.
func (c *client) dataPort() (string, error) {
	if !c.onlyPASV {
		text, err := c.do("EPSV")
		if match := extendedPort.FindStringSubmatch(text); err == nil && match != nil {
			return match[1], nil
		}
		c.onlyPASV = true
	}
	text, err := c.do("PASV")
	if err != nil {
		return "", err
	}
	match := passivePort.FindStringSubmatch(text)
	if match == nil {
		return "", fmt.Errorf("the reply to PASV names no port: %q", text)
	}
	high, _ := strconv.Atoi(match[1])
	low, _ := strconv.Atoi(match[2])
	return strconv.Itoa(high<<8 + low), nil
}

// transfer is a data connection, whose command still has its last reply to come.
type transfer struct {
	net.Conn
	socket *remote.Socket
	client *client
}

// start sends a command that moves data, from an offset in the file.
func (c *client) start(offset int64, command ...string) (*transfer, error) {
	if c.features["PRET"] { // a distributed server picks its node by this
		_, _ = c.do("PRET", strings.Join(command, " ")) // the command's own reply says more
	}
	port, err := c.dataPort()
	if err != nil {
		return nil, withoutCode("ask for a data connection", err)
	}
	socket, err := c.line.Dial(net.JoinHostPort(c.host, port))
	if err != nil {
		return nil, fmt.Errorf("open a data connection: %w", err)
	}
	if offset > 0 {
		_, _, err = c.send(goOn, "REST", strconv.FormatInt(offset, 10))
		err = withoutCode("resume a download", err)
	}
	if err == nil {
		_, _, err = c.send(started, command...)
	}
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	t := &transfer{Conn: socket, socket: socket, client: c}
	if c.secure != nil {
		secured := tls.Client(socket, c.secure)
		t.Conn = secured
		if err := secured.Handshake(); err != nil {
			_, err = t.finish(fmt.Errorf("start TLS on a data connection: %w", err))
			return nil, err
		}
	}
	return t, nil
}

// withoutCode keeps a refusal of one step from being read as an answer about a file.
func withoutCode(step string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s", step, err.Error())
}

// finish closes the data connection, and returns the text of the last reply.
// moved is the outcome of moving the data.
func (t *transfer) finish(moved error) (string, error) {
	_ = t.Close() // the reply says how the transfer went
	_, text, err := t.client.reply(done)
	return text, errors.Join(moved, err)
}

// upload sends all of r, and finishes.
func (t *transfer) upload(r io.Reader) error {
	_, err := io.Copy(t.Conn, r)
	// The server must hang up first. Closing with its TLS session tickets unread
	// would reset the connection, and drop the end of the data.
	if secured, ok := t.Conn.(*tls.Conn); ok && secured.CloseWrite() == nil && t.socket.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, secured)
	}
	_, err = t.finish(err)
	return err
}
