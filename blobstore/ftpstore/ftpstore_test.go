package ftpstore_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/ftpstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
	"github.com/claimbus/claimbus/blobstore/internal/stagedtest"
	"github.com/claimbus/claimbus/blobstore/storetest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

var must, wantKind, open = stagedtest.Must, stagedtest.WantKind, stagedtest.Open

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func remote(server *testsvc.FTPServer, scheme string) stagedtest.Remote {
	return stagedtest.Remote{FileServer: server.FileServer, URL: func(address, path string) string {
		location := fmt.Sprintf("%s://%s@%s%s?", scheme, url.UserPassword(server.User, server.Password), address, path)
		if scheme == "ftps" {
			location += "ca=" + url.QueryEscape(server.CAFile) + "&"
		}
		return location
	}}
}

func TestPyftpdlib(t *testing.T) {
	server := testsvc.Pyftpdlib(t)
	plain, secure := remote(server, "ftp"), remote(server, "ftps")
	t.Run("Contract", func(t *testing.T) { storetest.Run(t, plain.Open) })
	t.Run("CutTransfers", func(t *testing.T) { cutTransfers(t, plain) })
	t.Run("Logins", func(t *testing.T) { logins(t, server) })
	t.Parallel() // only now, since the contract measures memory
	t.Run("TLS", secure.Run)
}

func TestVsftpd(t *testing.T) {
	secure := remote(testsvc.Vsftpd(t, ""), "ftps")
	t.Run("Contract", func(t *testing.T) { storetest.Run(t, secure.Open) })
	t.Parallel() // only now, since the contract measures memory
	t.Run("TLS", secure.Run)
}

func TestPureFTPd(t *testing.T) {
	server := testsvc.PureFTPd(t)
	t.Run("Contract", func(t *testing.T) { storetest.Run(t, remote(server, "ftp").Open) })
	t.Parallel() // only now, since the contract measures memory
	t.Run("TLS", remote(server, "ftps").Run)
}

func TestProFTPD(t *testing.T) {
	server := testsvc.ProFTPD(t, "")
	t.Run("Contract", func(t *testing.T) { storetest.Run(t, remote(server, "ftp").Open) })
	t.Run("WrongPassword", func(t *testing.T) {
		_, err := open(t, "ftp://writer:guess@"+server.Address).Get(t.Context(), "key")
		wantKind(t, err, blobstore.ErrDenied, "Login incorrect")
	})
	t.Parallel() // only now, since the contract measures memory
	t.Run("TLS", remote(server, "ftps").Run)
}

func TestConnectionLimit(t *testing.T) {
	for text, start := range map[string]func(*testing.T) *testsvc.FTPServer{
		"maximum number of clients": func(t *testing.T) *testsvc.FTPServer { return testsvc.ProFTPD(t, "MaxClientsPerUser 1") },
		"Too many connections":      func(t *testing.T) *testsvc.FTPServer { return testsvc.PureFTPd(t, "--maxclientsperip", "2") },
	} {
		t.Run(text, func(t *testing.T) {
			location, _ := remote(start(t), "ftp").Place(t)
			store := open(t, location)
			must(t, store.PutBytes(t.Context(), "a/key", nil))
			// Streams, because the Store cannot cover for them with a retry.
			var writers errgroup.Group
			for i := range 20 {
				writers.Go(func() error { return store.Put(t.Context(), fmt.Sprint("a/", i), strings.NewReader("data"), -1) })
			}
			must(t, writers.Wait())

			var err error
			for others := 0; err == nil && others < 3; others++ {
				err = open(t, location).Driver().Put(t.Context(), "key", strings.NewReader(""), 0)
			}
			wantKind(t, err, blobstore.ErrUnavailable, text)
		})
	}
}

func TestImplicitTLS(t *testing.T) {
	location, _ := remote(testsvc.Vsftpd(t, "implicit_ssl=YES"), "ftps").Place(t)
	store := open(t, location+"implicit=true")
	must(t, store.PutBytes(t.Context(), "a/key", []byte("data")))
	stagedtest.WantBlob(t, store, "a/key", "data")
}

func cutTransfers(t *testing.T, server stagedtest.Remote) {
	location, dir := server.Place(t)
	store, data := open(t, location), strings.Repeat("0123456789", 100_000)
	withFault := func(name string, transfer func()) {
		fault := filepath.Join(server.Dir, name)
		must(t, os.WriteFile(fault, nil, 0o644))
		transfer()
		if os.Remove(fault) == nil {
			t.Errorf("%s did not happen", name)
		}
	}
	for fault, text := range map[string]string{"cut-426": "426", "cut-226": "of the 1000000 bytes"} {
		withFault(fault, func() {
			wantKind(t, store.Put(t.Context(), "key", strings.NewReader(data), -1), blobstore.ErrUnavailable, text)
		})
		stagedtest.WantFiles(t, dir, ".claimbus")
		stagedtest.WantFiles(t, filepath.Join(dir, staged.UploadsDir))

		withFault(fault, func() { must(t, store.PutBytes(t.Context(), "key", []byte(data))) })
		withFault("cut-download", func() { stagedtest.WantBlob(t, store, "key", data) })
		must(t, store.Delete(t.Context(), "key"))
	}
}

func logins(t *testing.T, server *testsvc.FTPServer) {
	dir := "/" + filepath.Base(server.Folder(t))
	as := func(user, password string, secure *tls.Config) *blobstore.Store {
		store, err := ftpstore.New(ftpstore.Config{Address: server.Address, Dir: dir, User: user, Password: password, TLS: secure})
		must(t, err)
		t.Cleanup(func() { must(t, store.Close()) })
		return store
	}
	must(t, as(server.User, server.Password, nil).PutBytes(t.Context(), "a/key", []byte("data")))

	stagedtest.WantAllFail(t, as(server.User, "wrong", nil), blobstore.ErrDenied, `log in as "writer": 530`)
	stagedtest.WantAllFail(t, as("outsider", server.Password, nil), blobstore.ErrDenied, "privileges")
	stagedtest.WantAllFail(t, as(server.User, server.Password, &tls.Config{}), blobstore.ErrDenied, "certificate")
	stagedtest.WantAllFail(t, open(t, "ftps://writer:x@"+server.Address+dir), blobstore.ErrDenied, "certificate")
	otherHost := remote(server, "ftps").URL(strings.Replace(server.Address, "127.0.0.1", "localhost", 1), dir)
	stagedtest.WantAllFail(t, open(t, otherHost), blobstore.ErrDenied, "localhost")

	reader := as("reader", server.Password, nil)
	stagedtest.WantBlob(t, reader, "a/key", "data")
	wantKind(t, reader.PutBytes(t.Context(), "a/key", nil), blobstore.ErrDenied, "privileges")
	wantKind(t, reader.Delete(t.Context(), "a/key"), blobstore.ErrDenied, "privileges")
}

// scripted is a server that greets, and then answers each command by its verb.
func scripted(t *testing.T, greeting string, replies map[string]string) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { must(t, listener.Close()) })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			fmt.Fprintf(conn, "%s\r\n", greeting)
			for commands := bufio.NewScanner(conn); commands.Scan(); {
				verb, _, _ := strings.Cut(commands.Text(), " ")
				fmt.Fprintf(conn, "%s %s\r\n", replies[verb], commands.Text())
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().String()
}

func TestRefusedLogins(t *testing.T) {
	for _, test := range []struct {
		scheme, greeting string
		replies          map[string]string
		kind             error
		text             string
	}{
		{"ftp", "421 Too many connections", nil, blobstore.ErrUnavailable, "Too many connections"},
		{"ftp", "220 Hello", map[string]string{"USER": "331", "PASS": "421 Busy"}, blobstore.ErrUnavailable, "Busy"},
		{"ftp", "220 Hello", map[string]string{"USER": "331", "PASS": "530 Bad"}, blobstore.ErrDenied, "Bad PASS ***"},
		{"ftp", "220 Hello", map[string]string{"USER": "331", "PASS": "530 Closed for repairs"}, blobstore.ErrUnavailable, "repairs"},
		{"ftp", "220 Hello", map[string]string{"USER": "421 Going down"}, blobstore.ErrUnavailable, "Going down"},
		{"ftp", "220 Hello", map[string]string{"USER": "530 Permission denied"}, blobstore.ErrDenied, "Permission denied"},
		{"ftp", "Not an FTP server", nil, blobstore.ErrUnavailable, "Not an FTP"},
		{"ftp", strings.Repeat("220-Hello\r\n", 100_000), nil, blobstore.ErrUnavailable, "longer than 1 MiB"},
		{"ftps", "220 Hello", map[string]string{"AUTH": "502 No"}, blobstore.ErrDenied, "No AUTH TLS"},
	} {
		store := open(t, test.scheme+"://user:hunter%222@"+scripted(t, test.greeting, test.replies))
		_, err := store.Driver().Get(t.Context(), "key", 0)
		if wantKind(t, err, test.kind, test.text); strings.Contains(fmt.Sprint(err), "hunter") {
			t.Errorf("the password is in %q", err)
		}
	}
}

func TestBadURLs(t *testing.T) {
	for location, want := range map[string]string{
		"ftp://u:hunter2@127.0.0.1/a%0D%0ADELE%20b":      "the folder holds a line break",
		"ftp://u%0ANOOP:hunter2@127.0.0.1":               "the user name holds a line break",
		"ftp://u:hunter2%0ANOOP@127.0.0.1":               "the password holds a line break",
		"ftp://u:hunter2@/dir":                           "needs a host",
		"ftp://u:hunter2@127.0.0.1:70000":                "port from 1 to 65535",
		"ftp://u:hunter2@127.0.0.1?ca=x":                 `unknown parameter "ca"`,
		"ftps://u:hunter2@127.0.0.1?ca=missing":          `parameter "ca"`,
		"ftps://u:hunter2@127.0.0.1?ca=ftpstore_test.go": "no PEM certificate",
		"ftps://u:hunter2@127.0.0.1?timeout=-1s":         "positive duration",
	} {
		_, err := blobstore.Open(t.Context(), location)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("Open(%q) = %v, want %q and no password", location, err, want)
		}
	}
}
