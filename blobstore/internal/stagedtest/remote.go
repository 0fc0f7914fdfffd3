package stagedtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// Remote is a server, and the way to a store on it.
type Remote struct {
	*testsvc.FileServer
	// URL returns a URL that is ready for a parameter to be appended.
	URL func(address, path string) string
}

// Place makes a folder for a store.
func (r Remote) Place(t *testing.T) (url, dir string) {
	dir = r.Folder(t)
	return r.url(r.Address, dir), dir
}

func (r Remote) url(address, dir string) string { return r.URL(address, "/~/"+filepath.Base(dir)) }

// Open opens an empty store.
func (r Remote) Open(t *testing.T) *blobstore.Store {
	url, _ := r.Place(t)
	return Open(t, url)
}

// Run runs the checks of [Run], and those for a store across a network.
func (r Remote) Run(t *testing.T) {
	// These mostly sleep, so they are not held to the limit of t.Parallel.
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range map[string]func(*testing.T){
		"MissingFolder": r.missingFolder,
		"Forbidden":     r.forbidden,
		"HalfOpen":      r.halfOpen,
		"ServerDown":    r.serverDown,
		"SilentServer":  r.silentServer,
		"SlowCaller":    r.slowCaller,
		"Reuse":         r.reuse,
		"DeadSessions":  r.deadSessions,
	} {
		running.Go(func() { t.Run(name, test) })
	}
	Run(t, r.Place)
}

func (r Remote) missingFolder(t *testing.T) {
	WantAllFail(t, Open(t, r.url(r.Address, "nowhere")), blobstore.ErrUnavailable, `nowhere" does not exist on the server`)
}

// forbidden checks that what may not be seen is not taken for missing.
func (r Remote) forbidden(t *testing.T) {
	url, dir := r.Place(t)
	driver := filled(t, url).Driver()
	for _, path := range []string{filepath.Join(dir, "a", "key"), filepath.Join(dir, "a")} {
		Must(t, os.Chmod(path, 0))
		defer func() { Must(t, os.Chmod(path, 0o700)) }()
		_, err := driver.Get(t.Context(), "a/key", 0)
		WantKind(t, err, blobstore.ErrDenied, "")
	}
	errs := make([]error, 2)
	driver.Delete(t.Context(), []string{"a/key"}, errs)
	for _, err := range driver.List(t.Context(), "a") {
		errs[1] = err
	}
	for _, key := range []string{"a/new", "a/sub/new"} {
		errs = append(errs, driver.Put(t.Context(), key, strings.NewReader(""), 0))
	}
	for _, err := range errs {
		WantKind(t, err, blobstore.ErrDenied, "")
	}
}

// halfOpen checks folders that some servers list as empty, or call missing.
func (r Remote) halfOpen(t *testing.T) {
	url, dir := r.Place(t)
	store := Open(t, url)
	Must(t, store.PutBytes(t.Context(), "a/b/c/key", []byte("data")))
	defer func() { Must(t, os.Chmod(filepath.Join(dir, "a"), 0o700)) }()
	for _, test := range []struct {
		mode os.FileMode
		dir  string
	}{{0o400, "a"}, {0o100, "a"}, {0, "a/b"}, {0, "a/b/c"}} {
		Must(t, os.Chmod(filepath.Join(dir, "a"), test.mode))
		var last error
		for _, err := range store.Driver().List(t.Context(), test.dir) {
			last = err
		}
		if last == nil {
			t.Errorf("listed %q with no error, though its first folder has mode %v", test.dir, test.mode)
		}
	}
	_, err := store.Driver().Get(t.Context(), "a/b/c/key", 0)
	WantKind(t, err, blobstore.ErrDenied, "")
	errs := make([]error, 1)
	store.Driver().Delete(t.Context(), []string{"a/b/c/key"}, errs)
	WantKind(t, errs[0], blobstore.ErrDenied, "")
}

func (r Remote) serverDown(t *testing.T) {
	WantAllFail(t, Open(t, r.url(testsvc.Address(testsvc.Port(t)), "any")), blobstore.ErrUnavailable, "connect")
}

// patience is a timeout that a working server meets on a busy machine.
const patience = 4 * time.Second

func (r Remote) silentServer(t *testing.T) {
	proxy := newProxy(t, r.Address)
	url := r.url(proxy.address, r.Folder(t))
	hasty, patient := filled(t, url+fmt.Sprint("timeout=", patience)), filled(t, url+"timeout=1h")
	proxy.silent.Store(true)
	_, err := hasty.Driver().Get(t.Context(), "a/key", 0)
	WantKind(t, err, blobstore.ErrUnavailable, "silent for")
	for range 2 { // on a session from the pool, then at login
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		WantKind(t, patient.PutBytes(ctx, "a/key", nil), context.DeadlineExceeded, "deadline")
		cancel()
	}
	proxy.silent.Store(false)
	WantBlob(t, hasty, "a/key", "data")
}

// slowCaller checks that the timeout is for the server alone.
func (r Remote) slowCaller(t *testing.T) {
	url, _ := r.Place(t)
	store := filled(t, url+fmt.Sprint("timeout=", patience))
	source, err := store.Driver().Get(t.Context(), "a/key", 0)
	Must(t, err)
	defer source.Close()
	late, w := io.Pipe()
	time.AfterFunc(patience+time.Second, func() { _ = w.Close() })
	Must(t, store.Put(t.Context(), "copy", io.MultiReader(late, source), -1))
	WantBlob(t, store, "copy", "data")
}

func (r Remote) reuse(t *testing.T) {
	proxy := newProxy(t, r.Address)
	store := Open(t, r.url(proxy.address, r.Folder(t))+"connections=2")
	var writers errgroup.Group
	for i := range 20 {
		writers.Go(func() error { return store.PutBytes(t.Context(), fmt.Sprint("a/", i), []byte("data")) })
	}
	Must(t, writers.Wait())
	for entry, err := range store.Walk(t.Context(), "") {
		Must(t, err)
		WantBlob(t, store, entry.Key, "data")
		Must(t, store.Delete(t.Context(), entry.Key))
		_, err := store.Get(t.Context(), entry.Key)
		WantKind(t, err, blobstore.ErrNotFound, "")
	}
	if n := proxy.accepted.Load(); n > 2 {
		t.Errorf("logged in %d times, want at most 2", n)
	}
	Must(t, store.Close())
	proxy.open.Wait() // hangs if a connection is left open
	if err := store.PutBytes(t.Context(), "late", nil); err == nil || errors.Is(err, blobstore.ErrUnavailable) {
		t.Errorf("Put after Close = %v", err)
	}
}

func (r Remote) deadSessions(t *testing.T) {
	proxy := newProxy(t, r.Address)
	store := Open(t, r.url(proxy.address, r.Folder(t)))
	data := strings.Repeat("0123456789", 1<<20)
	var writers errgroup.Group
	for range 8 { // more sessions than the Store has tries
		writers.Go(func() error { return store.PutBytes(t.Context(), "key", []byte(data)) })
	}
	Must(t, writers.Wait())

	body, err := store.Get(t.Context(), "key")
	Must(t, err)
	defer body.Close()
	var got bytes.Buffer
	_, err = io.CopyN(&got, body, 1000)
	Must(t, err)
	proxy.cut()
	if _, err := got.ReadFrom(body); err != nil || got.String() != data {
		t.Errorf("a download that was cut gave %d bytes, %v", got.Len(), err)
	}

	proxy.cut()
	time.Sleep(1100 * time.Millisecond) // a session idle for this long is checked before use
	Must(t, store.Put(t.Context(), "stream", strings.NewReader("no second try"), -1))
}

// proxy stands before a server's main port.
type proxy struct {
	address  string
	silent   atomic.Bool
	accepted atomic.Int32
	open     sync.WaitGroup
	clients  sync.Map // net.Conn
}

func newProxy(t *testing.T, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	p := &proxy{address: listener.Addr().String()}
	t.Cleanup(func() {
		_ = listener.Close()
		p.cut()
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.clients.Store(client, nil)
			p.open.Go(func() { p.relay(client, target) })
			p.accepted.Add(1)
		}
	}()
	return p
}

func (p *proxy) relay(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	go func() { _, _ = io.Copy(gate{client, &p.silent}, server) }()
	_, _ = io.Copy(gate{server, &p.silent}, client)
}

func (p *proxy) cut() {
	for client := range p.clients.Range {
		_ = client.(net.Conn).Close()
	}
}

// gate drops what is written while it is shut.
type gate struct {
	io.Writer
	shut *atomic.Bool
}

func (g gate) Write(p []byte) (int, error) {
	if g.shut.Load() {
		return len(p), nil
	}
	return g.Writer.Write(p)
}
