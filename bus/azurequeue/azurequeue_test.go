package azurequeue_test

import (
	"encoding/base64"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/claimbus/claimbus/bus/azurequeue"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/bus/transport/transporttest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func urlOf(connectionString string) string {
	return "azqueue://?poll=100ms&connection_string=" + url.QueryEscape(connectionString)
}

type fixture struct {
	*Client
	account *testsvc.AzureStorage
	queue   transport.Address
	bare    *azqueue.QueueClient // stands for other software
}

func TestAzurite(t *testing.T) {
	account := testsvc.Azurite(t)
	account.Setenv(t)
	all := map[string]func(*testing.T){"Suite": func(t *testing.T) {
		transporttest.Run(t, func(t *testing.T) transport.Transport { return Open(t, "azqueue://?lease=3s&poll=100ms").Transport })
	}}
	for name, test := range map[string]func(*fixture){
		"NoExpiry": testNoExpiry, "NewestReceipt": testNewestReceipt, "Foreign": testForeign, "WrongKey": testWrongKey,
		"Base64Sweep": testBase64Sweep, "Roles": testRoles,
	} {
		all[name] = func(t *testing.T) {
			f := &fixture{Client: Open(t, urlOf(account.ConnectionString)+"&lease=5m"), account: account}
			f.queue = f.Queue(Name())
			var err error
			f.bare, err = azqueue.NewQueueClientFromConnectionString(account.ConnectionString, f.queue.Name, nil)
			Must(t, err)
			test(f)
		}
	}
	Together(t, all)
}

func testBase64Sweep(f *fixture) {
	var sizes []int
	for size := 44 << 10; size <= 66<<10; size += 512 {
		sizes = append(sizes, size)
	}
	// Few enough fail on each queue for its breaker to stay closed.
	for some := range slices.Chunk(sizes, 15) {
		f.RoundTrips(f.Queue(Name()), some...)
	}
}

func testNoExpiry(f *fixture) {
	f.Put(f.queue, Message("kept"))
	out, err := f.bare.PeekMessage(f.Ctx, nil)
	Must(f.T, err)
	if expiry := *out.Messages[0].ExpirationTime; expiry.Year() < 9999 {
		f.T.Errorf("the message expires at %v", expiry)
	}
}

func testNewestReceipt(f *fixture) {
	f.Put(f.queue, Message("body"))
	r := f.From(f.queue)
	stale := r.Next()
	Must(f.T, r.Try(transport.Extend, stale), r.Try(transport.Extend, stale), r.Try(transport.Release, stale))

	fresh := r.Next()
	if string(fresh.Body) != "body" {
		f.T.Errorf("updates changed the body to %q", fresh.Body)
	}
	WantError(f.T, r.Try(transport.Ack, stale), "PopReceiptMismatch", transport.ErrLeaseLost)
	Must(f.T, r.Try(transport.Extend, fresh), r.Try(transport.Ack, fresh))
	properties, err := f.bare.GetProperties(f.Ctx, nil)
	if Must(f.T, err); *properties.ApproximateMessagesCount != 0 {
		f.T.Error("the message was not deleted")
	}
}

func testForeign(f *fixture) {
	plain, decoding := f.From(f.queue), Open(f.T, urlOf(f.account.ConnectionString)+"&base64=true").From(f.queue)
	newer := base64.StdEncoding.EncodeToString([]byte("\x89CLBUS\x02"))
	for _, c := range []struct {
		r          Receiver
		text, want string
		malformed  bool
	}{
		{plain, `{"a":"<é>"}`, `{"a":"<é>"}`, false},
		{plain, "aGk=", "aGk=", false},
		{decoding, "aGk=", "hi", false},
		{decoding, "{}", "{}", true},
		{plain, newer, newer, true},
	} {
		_, err := f.bare.EnqueueMessage(f.Ctx, c.text, nil)
		Must(f.T, err)
		d := c.r.Take()
		if string(d.Body) != c.want || d.ID == "" || (d.Malformed != nil) != c.malformed || errors.Is(d.Malformed, transport.ErrNewerFormat) != (c.text == newer) {
			f.T.Errorf("%q came as %q, %v", c.text, d.Envelope, d.Malformed)
		}
	}
}

func testWrongKey(f *fixture) {
	wrong := base64.StdEncoding.EncodeToString([]byte("not the key"))
	c := Open(f.T, urlOf(strings.Replace(f.account.ConnectionString, f.account.Key, wrong, 1)))
	_, receiveErr := c.From(f.queue).Receive(f.Ctx, 1)
	for _, err := range []error{c.Try(f.queue, Message("a"))[0], c.Declare(f.Ctx, f.queue.Name, nil), receiveErr} {
		if WantError(f.T, err, "credentials are wrong", transport.ErrDenied); err != nil && strings.Contains(err.Error(), wrong) {
			f.T.Errorf("the key is in %q", err)
		}
	}
}

// Azurite never throttles or fails, so a stand-in gives those answers.
func TestServiceFaults(t *testing.T) {
	for _, c := range []struct {
		status     int
		code, text string
		kinds      []error
	}{
		{503, "ServerBusy", "throttled", []error{transport.ErrUnavailable}},
		{409, "QueueBeingDeleted", "QueueBeingDeleted", []error{transport.ErrUnavailable}},
		{400, "SomethingNew", "SomethingNew", []error{transport.ErrUnavailable}},
		{404, "", "404", []error{transport.ErrUnavailable}},
		{413, "", "413", []error{transport.ErrUnavailable}},
		{201, "", "did not come from a queue service", []error{transport.ErrUnavailable, transport.ErrOutcomeUnknown}},
		{500, "OperationTimedOut", "OperationTimedOut", []error{transport.ErrUnavailable, transport.ErrOutcomeUnknown}},
	} {
		var calls atomic.Int32
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			calls.Add(1)
			w.Header().Set("X-Ms-Error-Code", c.code)
			w.WriteHeader(c.status)
		}))
		t.Cleanup(server.Close)
		retrying, err := azqueue.NewServiceClientWithNoCredential(server.URL, nil)
		Must(t, err)
		tr, err := azurequeue.New(retrying, azurequeue.Options{})
		Must(t, err)
		WantError(t, Wrap(t, tr).Try(transport.Address{Name: "orders"}, Message("a"))[0], c.text, c.kinds...)
		if calls.Load() != 1 {
			t.Errorf("%s: one send made %d calls", c.code, calls.Load())
		}
	}
}

func TestAProxysPageIsNotAnEmptyQueue(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte("<html><body>Please sign in</body></html>"))
	}))
	defer server.Close()
	c := Open(t, urlOf("QueueEndpoint="+server.URL+";SharedAccessSignature=sig=a"))
	_, counting := c.Ready(c.Ctx, "orders")
	_, receiving := c.From(transport.Address{Name: "orders"}).Receive(c.Ctx, 1)
	WantError(t, counting, "did not come from a queue service", transport.ErrUnavailable)
	WantError(t, receiving, "did not come from a queue service", transport.ErrUnavailable)
}

func TestALongLeaseIsTakenInSteps(t *testing.T) {
	asked := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked <- r.URL.Query().Get("visibilitytimeout")
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	c := Open(t, urlOf("QueueEndpoint="+server.URL+";SharedAccessSignature=sig=a")+"&lease=48h")
	_, _ = c.From(transport.Address{Name: "orders"}).Receive(c.Ctx, 1)
	if seconds := Await(c, asked); seconds != "900" || c.Caps().Lease != 15*time.Minute {
		t.Errorf("a message is hidden for %s s, and renewed by %v", seconds, c.Caps().Lease)
	}
}

func TestSilentServer(t *testing.T) {
	done := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-done }))
	defer server.Close()
	defer close(done)
	c := Open(t, urlOf("QueueEndpoint="+server.URL+";SharedAccessSignature=sig=secret")+"&timeout=200ms")
	err := c.Try(transport.Address{Name: "orders"}, Message("a"))[0]
	if WantError(t, err, "no answer", transport.ErrUnavailable, transport.ErrOutcomeUnknown); c.Ctx.Err() != nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}

func TestBadInput(t *testing.T) {
	good := urlOf("QueueEndpoint=http://" + testsvc.Address(testsvc.Port(t)) + ";SharedAccessSignature=sig=a")
	for bad, text := range map[string]string{good + "&lease=200h": "lease", strings.Replace(good, "?", "?leese=1s&", 1): "leese", urlOf("nonsense"): "malformed"} {
		_, err := transport.Open(t.Context(), bad)
		WantError(t, err, text)
	}
	c := Open(t, good)
	for _, name := range []string{"ab", "Orders", "a--b", "a/b/c", "orders-", strings.Repeat("q", 64)} {
		WantError(t, c.Try(transport.Address{Name: name}, Message("a"))[0], "invalid name")
	}
	WantError(t, c.Try(transport.Address{Name: "events", Topic: true}, Message("a"))[0], "azservicebus://", errors.ErrUnsupported)
	WantError(t, c.Declare(c.Ctx, "orders", []string{"events"}), "no topics", errors.ErrUnsupported)
}
