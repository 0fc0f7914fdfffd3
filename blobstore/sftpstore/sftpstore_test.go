package sftpstore_test

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pkg/sftp"
	"go.uber.org/goleak"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/blobstore/internal/stagedtest"
	"github.com/claimbus/claimbus/blobstore/sftpstore"
	"github.com/claimbus/claimbus/blobstore/storetest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

var must, open = stagedtest.Must, stagedtest.Open

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOpenSSH(t *testing.T) {
	server := testsvc.OpenSSH(t)
	remote := stagedtest.Remote{FileServer: server.FileServer, URL: func(address, path string) string {
		return fmt.Sprintf("sftp://%s@%s%s?key=%s&host_key=%s&",
			server.User, address, path, server.KeyFile, ssh.FingerprintSHA256(parse(t, server.HostKeys[0])))
	}}
	t.Run("Contract", func(t *testing.T) { storetest.Run(t, remote.Open) })
	t.Run("HostKeys", func(t *testing.T) { hostKeys(t, server) })
	t.Run("ClientKeys", func(t *testing.T) { clientKeys(t, server) })
	t.Run("Private", func(t *testing.T) {
		location, dir := remote.Place(t)
		must(t, os.Chmod(dir, 0o755))
		wantWorking(t, open(t, location))
		stagedtest.WantModes(t, dir, 0o700, 0o600)
	})
	t.Run("Remote", remote.Run)
}

func TestProFTPD(t *testing.T) {
	server := testsvc.ProFTPDOverSSH(t)
	remote := stagedtest.Remote{FileServer: server.FileServer, URL: func(address, path string) string {
		return fmt.Sprintf("sftp://%s@%s%s?host_key=%s&",
			url.UserPassword(server.User, server.Password), address, path, ssh.FingerprintSHA256(parse(t, server.HostKeys[0])))
	}}
	t.Run("Contract", func(t *testing.T) { storetest.Run(t, remote.Open) })
	t.Run("Remote", remote.Run)
}

func parse(t *testing.T, public string) ssh.PublicKey {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(public))
	must(t, err)
	return key
}

func newKey(t *testing.T) (ed25519.PrivateKey, ssh.Signer) {
	_, key, err := ed25519.GenerateKey(nil)
	must(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	must(t, err)
	return key, signer
}

func writeFile(t *testing.T, path string, data []byte) string {
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func wantWorking(t *testing.T, store *blobstore.Store) {
	t.Helper()
	must(t, store.PutBytes(t.Context(), "a/key", []byte("data")))
	stagedtest.WantBlob(t, store, "a/key", "data")
}

func hostKeys(t *testing.T, server *testsvc.SFTPServer) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	know := func(host string, key ssh.PublicKey) string {
		return writeFile(t, filepath.Join(home, ".ssh", "known_hosts"), []byte(knownhosts.Line([]string{host}, key)))
	}
	location := fmt.Sprintf("sftp://%s@%s%s?key=%s", server.User, server.Address, server.Folder(t), server.KeyFile)
	for _, public := range server.HostKeys {
		key := parse(t, public)
		wantWorking(t, open(t, location+"&host_key="+ssh.FingerprintSHA256(key)))
		wantWorking(t, open(t, location+"&known_hosts="+know(server.Address, key)))
		wantWorking(t, open(t, location))
	}

	_, stranger := newKey(t)
	shown := ssh.FingerprintSHA256(parse(t, server.HostKeys[0])) + ") is not trusted: "
	pinned := open(t, location+"&host_key="+ssh.FingerprintSHA256(stranger.PublicKey()))
	stagedtest.WantKind(t, pinned.PutBytes(t.Context(), "key", nil), blobstore.ErrDenied, shown+"it is not the one")
	know(server.Address, stranger.PublicKey())
	stagedtest.WantKind(t, open(t, location).PutBytes(t.Context(), "key", nil), blobstore.ErrDenied, shown+"knownhosts: key mismatch")
	know("other.invalid", parse(t, server.HostKeys[0]))
	stagedtest.WantKind(t, open(t, location).PutBytes(t.Context(), "key", nil), blobstore.ErrDenied, shown+"knownhosts: key is unknown")
}

func clientKeys(t *testing.T, server *testsvc.SFTPServer) {
	location := func(key *pem.Block, passphrase string) string {
		return fmt.Sprintf("sftp://%s@%s%s?key=%s&host_key=%s", url.UserPassword(server.User, passphrase), server.Address, server.Folder(t),
			writeFile(t, filepath.Join(t.TempDir(), "key"), pem.EncodeToMemory(key)), ssh.FingerprintSHA256(parse(t, server.HostKeys[0])))
	}
	text, err := os.ReadFile(server.KeyFile)
	must(t, err)
	right, err := ssh.ParseRawPrivateKey(text)
	must(t, err)
	locked, err := ssh.MarshalPrivateKeyWithPassphrase(right, "", []byte("phrase"))
	must(t, err)
	wantWorking(t, open(t, location(locked, "phrase")))
	if _, err := blobstore.Open(t.Context(), location(locked, "")); !strings.Contains(fmt.Sprint(err), "passphrase") {
		t.Errorf("Open with a locked key = %v", err)
	}

	stranger, _ := newKey(t)
	wrong, err := ssh.MarshalPrivateKey(stranger, "")
	must(t, err)
	stagedtest.WantAllFail(t, open(t, location(wrong, "")), blobstore.ErrDenied, "unable to authenticate")
}

// TestPasswords uses a server in this process, to offer one method at a time.
func TestPasswords(t *testing.T) {
	check := func(password string) (*ssh.Permissions, error) {
		if password != "hunter2" {
			return nil, errors.New("wrong")
		}
		return nil, nil
	}
	for name, config := range map[string]*ssh.ServerConfig{
		"Password": {PasswordCallback: func(_ ssh.ConnMetadata, password []byte) (*ssh.Permissions, error) {
			return check(string(password))
		}},
		"Question": {KeyboardInteractiveCallback: func(_ ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
			answers, _ := ask("", "", []string{"Password:"}, []bool{false})
			return check(strings.Join(answers, ""))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			_, hostKey := newKey(t)
			config.AddHostKey(hostKey)
			place := serve(t, config) + t.TempDir() + "?host_key=" + ssh.FingerprintSHA256(hostKey.PublicKey())
			wantWorking(t, open(t, "sftp://me:hunter2@"+place))
			err := open(t, "sftp://me:hunter3@"+place).PutBytes(t.Context(), "key", nil)
			if stagedtest.WantKind(t, err, blobstore.ErrDenied, `log in as "me"`); strings.Contains(fmt.Sprint(err), "hunter") {
				t.Errorf("the password is in %q", err)
			}
		})
	}
}

func serve(t *testing.T, config *ssh.ServerConfig) (address string) {
	return serveWith(t, config, func(channel ssh.Channel) {
		if server, err := sftp.NewServer(channel); err == nil {
			_ = server.Serve()
		}
	})
}

func serveWith(t *testing.T, config *ssh.ServerConfig, subsystem func(ssh.Channel)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { must(t, listener.Close()) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serveSFTP(conn, config, subsystem)
		}
	}()
	return listener.Addr().String()
}

func serveSFTP(conn net.Conn, config *ssh.ServerConfig, subsystem func(ssh.Channel)) {
	defer conn.Close()
	_, channels, _, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	for opening := range channels {
		channel, requests, err := opening.Accept()
		if err != nil {
			return
		}
		_ = (<-requests).Reply(true, nil)
		subsystem(channel)
	}
}

// sparing answers no read with more than 30,000 bytes.
type sparing struct {
	sftp.FileReader
	file io.ReaderAt
}

func (s sparing) Fileread(r *sftp.Request) (_ io.ReaderAt, err error) {
	s.file, err = s.FileReader.Fileread(r)
	return s, err
}

func (s sparing) ReadAt(p []byte, offset int64) (int, error) {
	return s.file.ReadAt(p[:min(len(p), 30_000)], offset)
}

func TestShortAnswersLeaveNoGap(t *testing.T) {
	_, hostKey := newKey(t)
	server, files := &ssh.ServerConfig{NoClientAuth: true}, sftp.InMemHandler()
	server.AddHostKey(hostKey)
	files.FileGet = sparing{FileReader: files.FileGet}
	store, err := sftpstore.New(sftpstore.Config{
		Address: serveWith(t, server, func(channel ssh.Channel) { _ = sftp.NewRequestServer(channel, files).Serve() }),
		Dir:     "/", SSH: &ssh.ClientConfig{User: "me", HostKeyCallback: ssh.FixedHostKey(hostKey.PublicKey())},
	})
	must(t, err)
	defer store.Close()
	data := blobtest.Content(400_000)
	must(t, store.PutBytes(t.Context(), "key", data))
	body, err := store.Get(t.Context(), "key")
	must(t, err)
	defer body.Close()
	blobtest.WantRest(t, body, data)
}

// forgetful says "no such file" where the second page of a listing is due.
type forgetful struct {
	sftp.FileLister
	first sftp.ListerAt
}

func (f forgetful) Filelist(r *sftp.Request) (_ sftp.ListerAt, err error) {
	f.first, err = f.FileLister.Filelist(r)
	if err == nil && r.Method == "List" && r.Filepath == "/a" {
		return f, nil
	}
	return f.first, err
}

func (f forgetful) ListAt(infos []os.FileInfo, offset int64) (int, error) {
	if offset > 0 {
		return 0, os.ErrNotExist
	}
	return f.first.ListAt(infos[:1], 0)
}

func TestAListingThatBreaksOffIsNoMissingFolder(t *testing.T) {
	_, hostKey := newKey(t)
	server, files := &ssh.ServerConfig{NoClientAuth: true}, sftp.InMemHandler()
	server.AddHostKey(hostKey)
	files.FileList = forgetful{FileLister: files.FileList}
	address := serveWith(t, server, func(channel ssh.Channel) { _ = sftp.NewRequestServer(channel, files).Serve() })
	store := open(t, "sftp://me:any@"+address+"/?host_key="+ssh.FingerprintSHA256(hostKey.PublicKey()))
	must(t, store.PutBytes(t.Context(), "a/one", nil))
	must(t, store.PutBytes(t.Context(), "a/two", nil))
	var last error
	for _, err := range store.Driver().List(t.Context(), "a") {
		last = err
	}
	stagedtest.WantKind(t, last, blobstore.ErrUnavailable, "a folder that exists")
}

func TestNew(t *testing.T) {
	_, hostKey := newKey(t)
	server := &ssh.ServerConfig{NoClientAuth: true}
	server.AddHostKey(hostKey)
	config := sftpstore.Config{Address: serve(t, server), Dir: t.TempDir(), SSH: &ssh.ClientConfig{User: "me"}}
	if _, err := sftpstore.New(config); err == nil {
		t.Error("New succeeded with no check of the host key")
	}
	config.SSH.HostKeyCallback = ssh.FixedHostKey(hostKey.PublicKey())
	store, err := sftpstore.New(config)
	must(t, err)
	defer store.Close()
	wantWorking(t, store)
}

func TestBadURLs(t *testing.T) {
	t.Setenv("HOME", t.TempDir())
	for location, want := range map[string]string{
		"sftp://127.0.0.1/dir":                                "needs a user",
		"sftp://u@127.0.0.1/dir":                              "needs a password, or a private key",
		"sftp://u:hunter2@127.0.0.1":                          "cannot verify the server",
		"sftp://u:hunter2@127.0.0.1?host_key=MD5:00":          "must be a fingerprint",
		"sftp://u:hunter2@127.0.0.1?host_key=a&known_hosts=b": "not both",
		"sftp://u:hunter2@127.0.0.1?key=missing":              `parameter "key"`,
		"sftp://u@127.0.0.1?key=--BEGIN+PRIVATE+KEY--hunter2": "not the key itself",
		"sftp://u:hunter2@127.0.0.1?insecure=true":            `unknown parameter "insecure"`,
	} {
		_, err := blobstore.Open(t.Context(), location)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("Open(%q) = %v, want %q and no password", location, err, want)
		}
	}
}
