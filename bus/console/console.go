// Package console is a web console for whoever is on call: what is wrong, the
// queues, the dead letters and what to do with them, storage, and who did what.
// It needs only the store, and a broker for replays and the depth of queues.
//
// A [Console] is an http.Handler that works under any prefix that ends in a
// slash, with or without http.StripPrefix:
//
//	c, err := console.New(console.Config{Bus: b, Authorize: authorize})
//	...
//	defer c.Close()
//	mux.Handle("/claimbus/", c)
package console

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/console/internal/index"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/ledger"
)

// Config sets up a [Console]. It needs Authorize, and a Bus or a Store.
type Config struct {
	// Authorize says who may use the console, and what they may do.
	Authorize Authorizer
	// Bus gives the store, the keys and the broker.
	Bus *bus.Bus
	// Store and Cipher are for a console with no broker, which cannot replay.
	Store  *blobstore.Store
	Cipher codec.Cipher
	// Hosts are the names by which browsers reach the console. It always answers
	// to localhost and to IP addresses, and to no other name.
	Hosts []string
	// Monitor says how often the overview is read, and what counts as a problem.
	Monitor ops.MonitorConfig
	// Metrics, if set, makes the handler of "metrics", which is then served to
	// any authorized user. See promops.Handler.
	Metrics func(*ops.Monitor) http.Handler
}

// Console is the console's http.Handler.
type Console struct {
	config  Config
	system  *ops.System
	monitor *ops.Monitor
	origins http.CrossOriginProtection
	routes  map[string]func(*request) error

	dead, archive *index.Index
	jobs          jobList
	history       lookups[[]ops.Point]
	actions       lookups[actionsRead]
	finds         lookups[search]
	restoring     chan struct{} // held by the one request that has a payload in memory

	life    context.Context
	endLife context.CancelFunc
	mu      sync.Mutex // orders the start of background work with Close
	working sync.WaitGroup
}

// New returns a console, which reads in the background until it is closed. It
// succeeds while the store or the broker is down.
func New(config Config) (*Console, error) {
	if config.Authorize == nil {
		return nil, errors.New("a console needs Config.Authorize, such as console.TokenLogin")
	}
	for _, host := range config.Hosts {
		if host == "" || strings.ContainsAny(host, "/* ") {
			return nil, fmt.Errorf("%q is not a host name, such as ops.example.com", host)
		}
	}
	system, err := ops.New(ops.Config{Bus: config.Bus, Store: config.Store, Cipher: config.Cipher})
	if err != nil {
		return nil, err
	}
	records := ledger.New(config.Store, config.Cipher)
	if config.Bus != nil {
		records = ledger.Of(config.Bus.DataBus())
	}
	c := &Console{config: config, system: system, monitor: system.Monitor(config.Monitor), restoring: make(chan struct{}, 1)}
	c.life, c.endLife = context.WithCancel(context.Background())
	c.dead = index.New(c.life, records, records.DeadLetters)
	c.archive = index.New(c.life, records, records.ArchivedLetters)
	c.history.maxAge = 5 * time.Minute
	c.actions.maxAge = 5 * time.Second
	c.finds.maxAge = 30 * time.Second
	c.addRoutes()
	c.inBackground(c.monitor.Run)
	return c, nil
}

// Close stops the reading and any running action, and waits for them. It closes
// neither the bus nor the store.
func (c *Console) Close() error {
	c.mu.Lock()
	c.endLife()
	c.mu.Unlock()
	c.working.Wait()
	c.dead.Wait()
	c.archive.Wait()
	return nil
}

// inBackground starts work, unless the console is closed.
func (c *Console) inBackground(work func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() == nil {
		c.working.Go(func() { work(c.life) })
	}
}

// Every page is directly under the prefix and every link is relative, so the
// console never needs to know what the prefix is.
func (c *Console) addRoutes() {
	c.routes = map[string]func(*request) error{
		"GET ":         c.showOverview,
		"GET queues":   c.showQueues,
		"GET letters":  c.showLetters,
		"GET letter":   c.showLetter,
		"GET download": c.download,
		"GET edit":     c.showEditor,
		"GET job":      c.showJob,
		"GET find":     c.showFind,
		"GET storage":  c.showStorage,
		"GET actions":  c.showActions,
		"POST propose": c.propose,
		"POST edit":    c.proposeEdit,
		"POST start":   c.startJob,
		"POST stop":    c.stopJob,
	}
	if c.config.Metrics != nil {
		metrics := c.config.Metrics(c.monitor)
		c.routes["GET metrics"] = func(r *request) error {
			metrics.ServeHTTP(r.w, r.Request)
			return nil
		}
	}
}

// maxForm is above the largest body that can be edited, with every byte escaped.
const maxForm = 4 * maxEditable

// request is an http.Request, with who made it and where its answer goes.
type request struct {
	*http.Request
	w    http.ResponseWriter
	user User
}

// ServeHTTP serves the page that the last segment of the path names.
func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setSafeHeaders(w.Header())
	asked := &request{Request: r, w: w}
	if err := c.serve(asked); err != nil {
		asked.refuse(err)
	}
}

func (c *Console) serve(r *request) (err error) {
	name := pageName(r.Request)
	// These hold nothing of the system's, and the pages that refuse need them.
	if isAsset(name) {
		http.ServeFileFS(r.w, r.Request, files, "assets/"+name)
		return nil
	}
	if err := c.checkSource(r.Request); err != nil {
		return err
	}
	if asked, err := url.ParseRequestURI(r.RequestURI); err == nil && r.URL.Path == "" && asked.Path != "" && !strings.HasSuffix(asked.Path, "/") {
		return r.redirect(link("./"+path.Base(asked.EscapedPath())+"/", asked.Query())) // a stripped prefix, without its slash
	}
	if r.user, err = c.admit(r.w, r.Request); err != nil {
		return err
	}
	if c.life.Err() != nil {
		return &refusal{http.StatusServiceUnavailable, "The console is shutting down", "Try again in a moment."}
	}
	handle, err := c.route(r, name)
	if err != nil {
		return err
	}
	if r.Method == http.MethodPost && !r.user.CanChange {
		return errReadOnly
	}
	r.Body = http.MaxBytesReader(r.w, r.Body, maxForm)
	if err := r.ParseForm(); err != nil {
		return badRequest("It cannot be read: %v.", err)
	}
	return handle(r)
}

func (c *Console) route(r *request, name string) (func(*request) error, error) {
	method := r.Method
	if method == http.MethodHead {
		method = http.MethodGet
	}
	if handle := c.routes[method+" "+name]; handle != nil {
		return handle, nil
	}
	for _, allowed := range []string{http.MethodGet, http.MethodPost} {
		if c.routes[allowed+" "+name] != nil {
			r.w.Header().Add("Allow", allowed)
		}
	}
	if r.w.Header().Get("Allow") != "" {
		return nil, &refusal{http.StatusMethodNotAllowed, "This address does not take that method", "Use the console's own links and buttons. Nothing was changed."}
	}
	return nil, &refusal{http.StatusNotFound, "There is no such page", "Check the address, or start from the overview."}
}

func pageName(r *http.Request) string {
	_, name := path.Split(r.URL.Path)
	return name
}

// redirect leaves the address relative, which http.Redirect would not.
func (r *request) redirect(to string) error {
	r.w.Header().Set("Location", to)
	r.w.WriteHeader(http.StatusSeeOther)
	return nil
}

func link(page string, query url.Values) string {
	if len(query) == 0 {
		return page
	}
	return page + "?" + query.Encode()
}
