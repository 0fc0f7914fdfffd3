package azurestore_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/azurestore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/bus/outbox/spool"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// permissionFor is what a signature must grant for a request.
func permissionFor(r *http.Request) string {
	switch comp := r.URL.Query().Get("comp"); {
	case comp == "list":
		return "list"
	case comp == "batch", r.Method == http.MethodDelete:
		return "delete"
	case r.Method == http.MethodPut:
		return "write"
	}
	return "read"
}

// signature refuses, and records, each call that needs a permission that it lacks.
type signature struct {
	grants  []string
	mu      sync.Mutex
	allowed int
	refused []string
}

func (s *signature) Do(r *http.Request) (*http.Response, error) {
	permission := permissionFor(r)
	granted := slices.Contains(s.grants, permission)
	s.mu.Lock()
	// Any process may try to list marks, and must do without.
	optional := permission == "list" && strings.HasPrefix(r.URL.Query().Get("prefix"), "store/marks/")
	if granted {
		s.allowed++
	} else if !optional {
		s.refused = append(s.refused, permission+" "+r.URL.Path+" "+r.URL.Query().Get("prefix"))
	}
	s.mu.Unlock()
	if granted {
		return http.DefaultClient.Do(r)
	}
	refusal := httptest.NewRecorder()
	refusal.Header().Set("X-Ms-Error-Code", "AuthorizationPermissionMismatch")
	refusal.WriteHeader(http.StatusForbidden)
	response := refusal.Result()
	response.Request = r
	return response, nil
}

type scan struct{ Image []byte }

// testRoles runs each role of docs/drivers/azurestore.md with its permissions and no more.
func testRoles(t *testing.T, account *testsvc.AzureStorage) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	name := account.Container(t)
	storeOf := func(role string, grants ...string) *blobstore.Store {
		s, options := &signature{grants: grants}, &container.ClientOptions{}
		options.Transport = s
		client, err := container.NewClientFromConnectionString(account.ConnectionString, name, options)
		must(t, err)
		store, err := azurestore.New(client, "store")
		must(t, err)
		t.Cleanup(func() {
			if s.allowed == 0 || len(s.refused) > 0 {
				t.Errorf("%s made %d calls, and was refused %q", role, s.allowed, s.refused)
			}
		})
		return store
	}
	broker, err := transport.Open(ctx, "mem://")
	must(t, err)
	t.Cleanup(func() { must(t, broker.Close()) })
	busOf := func(store *blobstore.Store, s bus.Spool) *bus.Bus {
		b, err := bus.Open(ctx, bus.Config{Transport: broker, Store: store, Spool: s, MaxMessageSize: 4096, Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		t.Cleanup(func() { must(t, b.Close()) })
		return b
	}
	sent := func(_ string, err error) { must(t, err) }
	large := scan{Image: make([]byte, 20_000)}
	_, _ = rand.Read(large.Image)

	const messages = 4
	runs := make(chan struct{}, 3*messages)
	await := func(n int) {
		for range n {
			select {
			case <-runs:
			case <-ctx.Done():
				t.Fatal("a message never came")
			}
		}
	}
	ep := busOf(storeOf("an endpoint", "read", "write", "delete"), nil).
		Endpoint("scans", bus.EndpointConfig{Topics: []string{"scanned"}, Backoff: []time.Duration{time.Millisecond}})
	bus.Handle(ep, func(context.Context, *bus.Message[scan]) error {
		runs <- struct{}{}
		return errors.New("each is retried, and ends as a dead letter")
	})
	must(t, ep.Declare(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = ep.Run(ctx) }) // a failure shows as messages that never come

	sender := busOf(storeOf("a sender", "read", "write"), nil)
	sent(sender.Send(ctx, "scans", large))
	sent(sender.Publish(ctx, "scanned", large))

	spooling := busOf(storeOf("a sender with a spool", "read", "write", "delete", "list"), spool.New(filepath.Join(t.TempDir(), "spool"), spool.Config{}))
	spooling.Pause()
	sent(spooling.Send(ctx, "scans", large))
	spooling.Resume()

	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "app.db")+"?_pragma=busy_timeout(60000)")
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	writer, err := outbox.New(ctx, sender, db, outbox.SQLite, outbox.Config{})
	must(t, err)
	tx, err := db.BeginTx(ctx, nil)
	must(t, err)
	sent(writer.Send(ctx, tx, "scans", large))
	must(t, tx.Commit())
	relay, err := outbox.New(ctx, busOf(storeOf("a relay", "read", "write", "list"), nil), db, outbox.SQLite, outbox.Config{})
	must(t, err)
	running.Go(func() { _ = relay.Relay(ctx) })

	await(2 * messages)
	for ep.Stats().DeadLettered < messages {
		must(t, ctx.Err())
		time.Sleep(20 * time.Millisecond)
	}
	operator := busOf(storeOf("the dead-letter commands", "read", "write", "delete", "list"), nil)
	_, err = deadletter.Of(operator).Replay(ctx, operator, deadletter.Filter{}, deadletter.Options{})
	must(t, err)
	await(2 * messages)

	_, err = janitor.Sweep(ctx, storeOf("the janitor", "read", "write", "delete", "list"), janitor.Config{})
	must(t, err)
}
