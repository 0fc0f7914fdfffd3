package azurequeue_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/azurequeue"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
)

// permissionFor is what a signature must grant for a request, by the reference
// of Microsoft's QueueSasPermissions class.
func permissionFor(r *http.Request) string {
	onMessages := strings.Contains(r.URL.Path, "/messages")
	switch {
	case r.Method == http.MethodPost:
		return "add"
	case r.Method == http.MethodGet && (!onMessages || r.URL.Query().Has("peekonly")):
		return "read"
	case onMessages && r.Method == http.MethodPut:
		return "update"
	case onMessages:
		return "process"
	case r.Method == http.MethodPut:
		return "create"
	}
	return "delete"
}

// signature records the permission that each call needs, and refuses those that it lacks.
type signature struct {
	grants []string
	mu     sync.Mutex
	needed []string
}

func (s *signature) Do(r *http.Request) (*http.Response, error) {
	permission := permissionFor(r)
	s.mu.Lock()
	s.needed = append(s.needed, permission)
	s.mu.Unlock()
	if slices.Contains(s.grants, permission) {
		return http.DefaultClient.Do(r)
	}
	refusal := httptest.NewRecorder()
	refusal.Header().Set("X-Ms-Error-Code", "AuthorizationPermissionMismatch")
	refusal.WriteHeader(http.StatusForbidden)
	response := refusal.Result()
	response.Request = r
	return response, nil
}

func (s *signature) used() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return fmt.Sprint(slices.Compact(slices.Sorted(slices.Values(s.needed))))
}

func (f *fixture) signed(grants ...string) (*Client, *signature) {
	s, options := &signature{grants: grants}, &azqueue.ClientOptions{}
	options.Transport = s
	client, err := azqueue.NewServiceClientFromConnectionString(f.account.ConnectionString, options)
	Must(f.T, err)
	tr, err := azurequeue.New(client, azurequeue.Options{})
	Must(f.T, err)
	return Wrap(f.T, tr), s
}

// testRoles runs each role of docs/drivers/azurequeue.md with its permissions and no more.
func testRoles(f *fixture) {
	sender, sent := f.signed("add")
	b, err := bus.Open(f.Ctx, bus.Config{Transport: sender.Transport, Store: memstore.New(), NoDeclare: true, Logger: slog.New(slog.DiscardHandler)})
	Must(f.T, err)
	_, err = b.Send(f.Ctx, f.queue.Name, Note{Text: "a"})
	if Must(f.T, err, b.Close()); sent.used() != "[add]" {
		f.T.Errorf("a sender needs %s", sent.used())
	}

	// It may try to create its queue, and must do without.
	endpoint, ran := f.signed("read", "add", "update", "process")
	r := endpoint.From(f.queue)
	d := r.Next()
	Must(f.T, r.Try(transport.Extend, d), r.Try(transport.Release, d))
	handled := make(chan struct{}, 1)
	endpoint.Serve(endpoint.Bus(), f.queue, func(_ context.Context, m *bus.Message[Note]) error {
		if m.Attempt == 1 {
			return errors.New("a retry is a send")
		}
		handled <- struct{}{}
		return nil
	})
	if Await(f.Client, handled); ran.used() != "[add create process read update]" {
		f.T.Errorf("an endpoint needs %s", ran.used())
	}
	WantError(f.T, endpoint.Declare(f.Ctx, Name(), nil), "AuthorizationPermissionMismatch", transport.ErrDenied)

	operator, _ := f.signed("create", "delete")
	Must(f.T, operator.Transport.(transport.Remover).Remove(f.Ctx, operator.Queue(Name()).Name))
}
