package console_test

import (
	"context"
	"fmt"
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/console"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

var operator = console.User{Name: "operator", CanChange: true, CanSeePayloads: true}

// Order fails with its Fault, if it has one, until the system is mended.
type Order struct {
	Fault string
	Note  string       `json:",omitempty"`
	Scan  databus.Blob `json:",omitzero"`
}

// system is a running endpoint, and a console for it under a prefix.
type system struct {
	*testing.T
	bus     *bus.Bus
	broker  *flakyBroker
	url     string
	user    atomic.Pointer[console.User]
	mended  atomic.Bool
	handled sync.Map // *bus.Message[Order] by ID
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// flakyBroker takes no message while it is down.
type flakyBroker struct {
	*memqueue.Transport
	down atomic.Bool
}

func (f *flakyBroker) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	if !f.down.Load() {
		f.Transport.Send(ctx, to, msgs, errs)
		return
	}
	for i := range errs {
		errs[i] = transport.ErrUnavailable
	}
}

// putLetter stores a letter that no endpoint made, and returns its key.
func (s *system) putLetter(letter ledger.Letter, e *databus.Envelope) string {
	s.Helper()
	key := ledger.LetterKey{Identity: ledger.Identify(databus.Queue(letter.Queue), e, 0)}
	check(s, ledger.Of(s.bus.DataBus()).PutLetter(s.Context(), key, letter, e))
	return key.String()
}

func newSystem(t *testing.T) *system {
	broker := &flakyBroker{Transport: memqueue.New(memqueue.Config{})}
	b, err := bus.Open(t.Context(), bus.Config{Transport: broker, StoreURL: "mem://", Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	t.Cleanup(func() {
		broker.down.Store(false) // or closing waits for it
		_ = b.Close()
	})
	s := &system{T: t, bus: b, broker: broker}
	s.user.Store(&operator)

	endpoint := b.Endpoint("billing", bus.EndpointConfig{Breaker: bus.BreakerConfig{Ratio: 1}})
	bus.Handle(endpoint, func(_ context.Context, m *bus.Message[Order]) error {
		if m.Body.Fault != "" && !s.mended.Load() {
			return bus.Permanent(fmt.Errorf("%s", m.Body.Fault))
		}
		s.handled.Store(m.ID, m)
		return nil
	})
	check(t, endpoint.Declare(t.Context()))
	var running sync.WaitGroup
	running.Go(func() { _ = endpoint.Run(t.Context()) })
	t.Cleanup(running.Wait)

	c, err := console.New(console.Config{
		Bus: b, Hosts: []string{"ops.example.com"}, Monitor: ops.MonitorConfig{Every: time.Second},
		Authorize: func(http.ResponseWriter, *http.Request) (console.User, error) { return *s.user.Load(), nil },
	})
	check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	mux := http.NewServeMux()
	mux.Handle("/ops/bus/", c)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.url = server.URL + "/ops/bus/"
	return s
}

// kill sends an order that fails, and returns the key of its letter.
func (s *system) kill(id string, order Order, options ...bus.SendOption) (key string) {
	s.Helper()
	_, err := s.bus.Send(s.Context(), "billing", order, append(options, bus.WithID(id))...)
	check(s, err)
	clitest.Eventually(s, "the letter", func() bool {
		for l, err := range deadletter.Of(s.bus).List(s.Context(), deadletter.Filter{IDs: []string{id}}) {
			check(s, err)
			key = l.Key
		}
		return key != ""
	})
	return key
}

// stored returns the IDs of the dead letters in the store, or of the archived ones.
func (s *system) stored(archived bool) (ids []string) {
	for l, err := range deadletter.Of(s.bus).List(s.Context(), deadletter.Filter{Archived: archived}) {
		check(s, err)
		ids = append(ids, l.ID)
	}
	return ids
}

type answer struct {
	status int
	header http.Header
	url    *url.URL
	raw    string
}

func (a answer) has(text string) bool { return strings.Contains(html.UnescapeString(a.raw), text) }

// ask posts form, or with none gets the page. headers are names and values.
func (s *system) ask(page string, form url.Values, headers ...string) answer {
	s.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(s.Context(), method, s.url+page, strings.NewReader(form.Encode()))
	check(s, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	check(s, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(s, err)
	return answer{response.StatusCode, response.Header, response.Request.URL, string(body)}
}

// await loads a page until it has the text.
func (s *system) await(page, text string) (a answer) {
	s.Helper()
	clitest.Eventually(s, page+" to show "+text, func() bool {
		a = s.ask(page, nil)
		if a.status != http.StatusOK {
			s.Fatalf("%s: %d\n%s", page, a.status, a.raw)
		}
		return a.has(text)
	})
	return a
}

// confirm starts what a page proposes, and returns the job's page.
func (s *system) confirm(proposal answer) string {
	s.Helper()
	id := proposal.url.Query().Get("id")
	if started := s.ask("start", url.Values{"id": {id}}); started.status != http.StatusOK {
		s.Fatalf("%d\n%s\n%s", started.status, proposal.raw, started.raw)
	}
	return "job?id=" + id
}

func withKey(page, key string) string { return page + "?key=" + url.QueryEscape(key) }
