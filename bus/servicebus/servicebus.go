// Package servicebus is the transport for Azure Service Bus. Importing it
// registers azservicebus:// URLs:
//
//	azservicebus://           the namespace in AZURE_SERVICEBUS_CONNECTION_STRING
//	azservicebus://NAMESPACE  signed in to by the default credential chain
//
// An endpoint has one queue, and on each of its topics a subscription that
// forwards to it. What a full or disabled queue refuses, Azure sets aside in the
// subscription's dead-letter queue. A receiver reads those too, and they count
// as waiting, so that they keep their blobs.
package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/azureconf"
	"github.com/claimbus/claimbus/internal/httpconf"
	"github.com/claimbus/claimbus/internal/urls"
)

const (
	standardLimit = 256 << 10
	maxBatch      = 100
	maxLease      = 5 * time.Minute
	maxDelay      = 365 * 24 * time.Hour
	defaultLease  = 30 * time.Second
	concurrency   = 8
	closeTimeout  = 2 * time.Second
)

// Clients are the SDK clients that a transport uses, for one namespace.
type Clients struct {
	Messaging *azservicebus.Client
	// Admin declares, counts, inspects and removes. Sending does not need it.
	Admin *admin.Client
	// Host is the namespace's, such as "acme.servicebus.windows.net". Declaring
	// a subscription needs it.
	Host string
}

// Options are a transport's settings. The zero value is ready to use.
type Options struct {
	// Lease is the lock duration of the queues that the transport creates, and
	// must not be above that of any other that it reads. The default is 30 s,
	// and Azure takes 5 s to 5 minutes.
	Lease time.Duration
	// MaxSize is the message size to aim for, up to 1 MiB on the premium tier.
	// The default is the standard tier's 256 KiB. A link's lower limit prevails.
	MaxSize int
}

// Transport is a [transport.Transport] over one namespace.
type Transport struct {
	clients      Clients
	lease        time.Duration
	maxSize      int
	closeClients func(context.Context)
	locks        locks
	index        *subscriptionIndex
	errNoAdmin   error // says why Clients.Admin is nil
	timing       timing

	mu      sync.Mutex
	senders map[string]*sender // by Route.Name; nil once closed
	swept   time.Time          // when idle senders were last closed
}

// timing is how often the transport looks after itself.
type timing struct {
	lookAside   time.Duration // between a receiver's looks for events that were set aside
	countAfter  time.Duration // the least time between counts of a topic's subscriptions
	countWithin time.Duration // how long a publish waits for that count
	idleSender  time.Duration // how long an unused sender is kept
}

// Azure detaches a link that has been idle for 10 minutes.
var defaultTiming = timing{lookAside: time.Minute, countAfter: time.Second, countWithin: 2 * time.Second, idleSender: 10 * time.Minute}

var (
	_ transport.Ager             = (*Transport)(nil)
	_ transport.Locator          = (*Transport)(nil)
	_ transport.Planner          = (*Transport)(nil)
	_ transport.Remover          = (*Transport)(nil)
	_ transport.Inspector        = (*Transport)(nil)
	_ transport.Unsubscriber     = (*Transport)(nil)
	_ transport.SubscriberLister = (*Transport)(nil)
)

func init() { transport.Register("azservicebus", open) }

func open(_ context.Context, u *url.URL) (transport.Transport, error) {
	if u.User != nil || len(u.Path) > 1 {
		return nil, errors.New("azservicebus:// takes a namespace's name and parameters only")
	}
	params := urls.ParamsOf(u)
	options := Options{Lease: params.Duration("lease", 0), MaxSize: params.Bytes("max_size", 0)}
	account, err := azureconf.ServiceBus.Account(u.Host, params)
	if err != nil {
		return nil, err
	}
	clients := Clients{Host: account.Host()}
	// The SDK mends a broken connection only on a retry, so it gets one.
	clients.Messaging, err = azureconf.Connect(account, azservicebus.NewClientFromConnectionString, azservicebus.NewClient,
		&azservicebus.ClientOptions{RetryOptions: azservicebus.RetryOptions{MaxRetries: 1, RetryDelay: 100 * time.Millisecond}})
	if err != nil {
		return nil, err
	}
	httpOptions, closeIdle := azureconf.Options(httpconf.DefaultStall)
	if !account.IsEmulator() {
		clients.Admin, err = azureconf.Connect(account, admin.NewClientFromConnectionString, admin.NewClient,
			&admin.ClientOptions{ClientOptions: httpOptions})
		if err != nil {
			return nil, err
		}
	}
	t, err := New(clients, options)
	if err != nil {
		return nil, err
	}
	if account.IsEmulator() {
		t.errNoAdmin = errEmulator
	}
	t.closeClients = func(ctx context.Context) {
		closeIdle()
		_ = clients.Messaging.Close(ctx)
	}
	return t, nil
}

// New returns a transport over the caller's own clients.
func New(clients Clients, options Options) (*Transport, error) {
	lease := cmp.Or(options.Lease, defaultLease).Truncate(time.Second)
	switch {
	case clients.Messaging == nil:
		return nil, errors.New("azservicebus: Clients.Messaging is nil")
	case lease < time.Second || lease > maxLease:
		return nil, fmt.Errorf("azservicebus: the lease must be whole seconds, up to %v", maxLease)
	case options.MaxSize < 0 || options.MaxSize > largestBatch:
		return nil, errors.New("azservicebus: the size limit must be up to 1MiB")
	}
	return &Transport{
		clients: clients, lease: lease, maxSize: cmp.Or(options.MaxSize, standardLimit),
		closeClients: func(context.Context) {}, senders: map[string]*sender{},
		index: newSubscriptionIndex(), errNoAdmin: errNoAdmin, timing: defaultTiming,
	}, nil
}

// Caps implements [transport.Transport].
func (t *Transport) Caps() transport.Caps {
	return transport.Caps{
		System:      "servicebus",
		Topics:      true,
		MaxBatch:    maxBatch,
		Concurrency: concurrency,
		MaxDelay:    maxDelay,
		Lease:       t.lease,
	}
}

var validName = regexp.MustCompile(`^[a-zA-Z0-9]+([._/-][._-]*[a-zA-Z0-9]+)*$`)

// entityName is in lower case, since Service Bus ignores case.
func entityName(name string) (string, error) {
	lower := strings.ToLower(name)
	if len(name) > 260 || !validName.MatchString(name) || strings.Contains(lower+"/", "/subscriptions/") {
		return "", fmt.Errorf(`azservicebus: invalid name %.100q: name a queue or a topic, in up to 260 letters and digits with any of "._-/" between them`, name)
	}
	return lower, nil
}

// Route implements [transport.Transport].
func (t *Transport) Route(to transport.Address) (transport.Route, error) {
	name, err := entityName(to.Name)
	return transport.Route{Name: name, Limit: t.maxSize}, err
}

// Server implements [transport.Locator].
func (t *Transport) Server(transport.Address) string { return t.clients.Host }

// Close ends the transport's links. It leaves the caller's own clients open.
func (t *Transport) Close() error {
	t.mu.Lock()
	senders := t.senders
	t.senders = nil
	t.mu.Unlock()
	closePromptly(func(ctx context.Context) {
		for _, s := range senders {
			_ = s.link.Close(ctx)
		}
		t.closeClients(ctx)
	})
	return nil
}

func closePromptly(closeLinks func(context.Context)) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = do(ctx, func() error {
		closeLinks(ctx)
		return nil
	})
}

// within returns when ctx ends, even if call has not. The SDK holds plain locks
// while it connects, so a call can be stuck behind one with a later deadline.
func within[T any](ctx context.Context, call func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := call()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
	}
	// A call that is not stuck ends with its context, and may have a result.
	select {
	case r := <-done:
		return r.value, r.err
	case <-time.After(100 * time.Millisecond):
		return *new(T), ctx.Err()
	}
}

// do is within for a call that has no result but its error.
func do(ctx context.Context, call func() error) error {
	_, err := within(ctx, func() (struct{}, error) { return struct{}{}, call() })
	return err
}
