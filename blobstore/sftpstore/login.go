package sftpstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/claimbus/claimbus/blobstore/internal/remote"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

type dialer struct {
	address string
	config  ssh.ClientConfig
	// accepted holds the host key algorithms of the last handshake that worked.
	accepted atomic.Pointer[[]string]
}

func (d *dialer) login(line *remote.Line, dir string) (remote.Session, error) {
	conn, err := d.connect(line)
	if err != nil {
		return nil, err
	}
	client, err := sftp.NewClient(conn, sftp.UseFstat(true), sftp.UseConcurrentWrites(true))
	if err != nil {
		return nil, fmt.Errorf("start SFTP: %w", err)
	}
	packetSize := 32 << 10
	// Every server takes packets of 32 KiB, and OpenSSH with this extension 255 KiB.
	if _, ok := client.HasExtension("limits@openssh.com"); ok && strings.HasPrefix(string(conn.ServerVersion()), "SSH-2.0-OpenSSH_") {
		packetSize = 128 << 10
		_ = errors.Join(sftp.MaxPacketUnchecked(packetSize)(client), sftp.MaxConcurrentRequestsPerFile(24)(client))
	}
	info, err := client.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, remote.NoFolder(dir)
	} else if err != nil {
		return nil, fmt.Errorf("look at the store's folder: %w", err)
	}
	s := &session{conn: conn, client: client, root: dir, packetSize: packetSize}
	s.dirMode, s.fileMode = staged.Modes(info.Mode())
	return s, nil
}

// connect asks for each kind of host key in turn. A server has several, shows
// one per handshake, and the user may know any one of them.
func (d *dialer) connect(line *remote.Line) (*ssh.Client, error) {
	algorithms := d.config.HostKeyAlgorithms
	if len(algorithms) == 0 {
		// Ed25519 comes first, as it does for the ssh that fills known_hosts.
		algorithms = slices.Insert(slices.DeleteFunc(ssh.SupportedAlgorithms().HostKeys, func(algorithm string) bool {
			return algorithm == ssh.KeyAlgoED25519
		}), 0, ssh.KeyAlgoED25519)
	}
	if accepted := d.accepted.Load(); accepted != nil {
		algorithms = *accepted
	}
	var distrust error
	for len(algorithms) > 0 {
		conn, err := d.handshake(line, algorithms)
		if err == nil {
			d.accepted.Store(&algorithms)
			return conn, nil
		}
		d.accepted.Store(nil) // the server's keys may have changed
		untrusted, ok := errors.AsType[*untrustedKey](err)
		if !ok {
			if _, noneLeft := errors.AsType[*ssh.AlgorithmNegotiationError](err); noneLeft && distrust != nil {
				break
			}
			return nil, err
		}
		distrust = cmp.Or(distrust, staged.Mark(untrusted, fs.ErrPermission))
		before := len(algorithms)
		algorithms = slices.DeleteFunc(slices.Clone(algorithms), untrusted.hasAlgorithm)
		if len(algorithms) == before {
			break
		}
	}
	return nil, distrust
}

func (d *dialer) handshake(line *remote.Line, algorithms []string) (*ssh.Client, error) {
	socket, err := line.Dial(d.address)
	if err != nil {
		return nil, fmt.Errorf("connect: %w", err)
	}
	config := d.config
	config.HostKeyAlgorithms = algorithms
	config.HostKeyCallback = func(host string, address net.Addr, key ssh.PublicKey) error {
		if err := d.config.HostKeyCallback(host, address, key); err != nil {
			return &untrustedKey{key, err}
		}
		return nil
	}
	conn, channels, requests, err := ssh.NewClientConn(socket, d.address, &config)
	if err == nil {
		return ssh.NewClient(conn, channels, requests), nil
	}
	err = fmt.Errorf("log in as %q: %w", config.User, err)
	// The library has no error value for these.
	if text := err.Error(); strings.Contains(text, "unable to authenticate") || strings.Contains(text, "authentication failures") {
		err = staged.Mark(err, fs.ErrPermission)
	}
	return nil, err
}

type untrustedKey struct {
	key   ssh.PublicKey
	cause error
}

func (u *untrustedKey) Error() string {
	return fmt.Sprintf("the server's host key (%s %s) is not trusted: %v", u.key.Type(), ssh.FingerprintSHA256(u.key), u.cause)
}

func (u *untrustedKey) Unwrap() error { return u.cause }

// hasAlgorithm allows for the several algorithms that sign with one RSA key.
func (u *untrustedKey) hasAlgorithm(algorithm string) bool {
	return strings.NewReplacer(ssh.KeyAlgoRSASHA256, ssh.KeyAlgoRSA, ssh.KeyAlgoRSASHA512, ssh.KeyAlgoRSA).Replace(algorithm) == u.key.Type()
}
