package azureconf

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/urls"
)

const secret = "s3cr3t"

func TestAccount(t *testing.T) {
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "usual")
	t.Setenv("OTHER", "other")
	t.Setenv("EMPTY", "")
	for _, c := range []struct {
		name, query string
		want        Account
		problem     string
	}{
		{want: Account{connectionString: "usual"}},
		{query: "connection_env=OTHER", want: Account{connectionString: "other"}},
		{query: "connection_string=a%3Db", want: Account{connectionString: "a=b"}},
		{name: "acme", want: Account{endpoint: "https://acme.queue.core.windows.net"}},
		{name: "acme.example", want: Account{endpoint: "https://acme.example"}},
		{query: "connection_env=EMPTY", problem: "EMPTY"},
		{query: "connection_env=Key%3D" + secret, problem: "name of an environment variable"},
		{name: "acme", query: "connection_string=" + secret, problem: "only one"},
		{query: "connection=" + secret, problem: "unknown parameter"},
	} {
		got, err := Queue.Account(c.name, urls.ParamsOf(&url.URL{RawQuery: c.query}))
		if got != c.want || (err != nil) != (c.problem != "") {
			t.Errorf("%q %q: got %v, %v", c.name, c.query, got, err)
		} else if err != nil && (!strings.Contains(err.Error(), c.problem) || strings.Contains(err.Error(), secret)) {
			t.Errorf("%q %q: error %q", c.name, c.query, err)
		}
	}
}

func TestHost(t *testing.T) {
	for _, account := range []Account{{endpoint: "acme.example"}, {connectionString: "SharedAccessKey=a;Endpoint=sb://acme.example/;"}} {
		if host := account.Host(); host != "acme.example" {
			t.Errorf("got %q", host)
		}
	}
}

func connect(connectionString string) (*azqueue.ServiceClient, error) {
	shared, _ := Options(time.Minute)
	options := &azqueue.ClientOptions{ClientOptions: shared}
	return Connect(Account{connectionString: connectionString}, azqueue.NewServiceClientFromConnectionString, azqueue.NewServiceClient, options)
}

func TestMalformedConnectionString(t *testing.T) {
	if _, err := connect(secret); err == nil || strings.Contains(err.Error(), secret) {
		t.Fatalf("got %v", err)
	}
}

func TestClassify(t *testing.T) {
	const down, cut = -1, -2
	for _, c := range []struct {
		status     int
		code, text string
		kind       error
		notApplied bool
	}{
		{403, "AuthenticationFailed", "wrong or have expired", fault.ErrDenied, true},
		{403, "AuthorizationPermissionMismatch", "permission", fault.ErrDenied, true},
		{503, "ServerBusy", "throttled", fault.ErrUnavailable, true},
		{500, "OperationTimedOut", "500 OperationTimedOut", fault.ErrUnavailable, false},
		{413, "RequestBodyTooLarge", "413", fault.ErrTooLarge, true},
		{413, "", "413", fault.ErrUnavailable, true},
		{409, "SomethingNew", "409 SomethingNew", fault.ErrUnavailable, true},
		{down, "", "no answer", fault.ErrUnavailable, true},
		{cut, "", "no answer", fault.ErrUnavailable, false},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if c.status == cut {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("x-ms-error-code", c.code)
			http.Error(w, r.URL.RawQuery, c.status)
		}))
		client, err := connect("QueueEndpoint=" + server.URL + ";SharedAccessSignature=sig=" + secret)
		if err != nil {
			t.Fatal(err)
		}
		if c.status == down {
			server.Close()
		}
		_, err = client.CreateQueue(t.Context(), "orders", nil)
		server.Close()

		err = Classify(err)
		for _, kind := range []error{fault.ErrDenied, fault.ErrUnavailable, fault.ErrTooLarge} {
			if errors.Is(err, kind) != errors.Is(c.kind, kind) {
				t.Errorf("%d %s: %q is not of kind %v alone", c.status, c.code, err, c.kind)
			}
		}
		if text := err.Error(); !strings.Contains(text, c.text) || strings.Contains(text, secret) {
			t.Errorf("%d %s: text %q", c.status, c.code, text)
		}
		if Code(err) != c.code || NotApplied(err) != c.notApplied {
			t.Errorf("%d %s: code %q, not applied %v", c.status, c.code, Code(err), NotApplied(err))
		}
	}
}

func TestErrorsHaveTheServicesOwnWords(t *testing.T) {
	for body, want := range map[string]string{
		"<Error><Code>400</Code><Detail>SubCode=40000. Not in this tier.</Detail></Error>":     "Azure answered 400: SubCode=40000. Not in this tier.",
		"<Error><Code>Odd</Code><Message>Two\nlines\u009b.</Message></Error>":                  "Azure answered 400 Odd: Two lines .",
		"<Error><Code>400</Code><Detail>sr=a&amp;sig=" + secret + "&amp;se=1</Detail></Error>": "Azure answered 400: sr=a&(signature)&se=1",
		"<html><Message>" + secret + "</Message></html>":                                       "Azure answered 400",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, body, http.StatusBadRequest)
		}))
		client, err := connect("QueueEndpoint=" + server.URL + ";SharedAccessSignature=sig=" + secret)
		if err != nil {
			t.Fatal(err)
		}
		_, err = client.CreateQueue(t.Context(), "orders", nil)
		server.Close()
		if got := Classify(err).Error(); got != "unavailable: "+want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

type failingChain struct{ err error }

func (c failingChain) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{}, c.err
}

func TestSignInErrors(t *testing.T) {
	answered := func(status int) error {
		return &azidentity.AuthenticationFailedError{RawResponse: &http.Response{StatusCode: status, Body: http.NoBody}}
	}
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	for cause, kind := range map[error]error{
		azidentity.NewCredentialUnavailableError("none found"): fault.ErrDenied,
		answered(http.StatusUnauthorized):                      fault.ErrDenied,
		answered(http.StatusServiceUnavailable):                fault.ErrUnavailable,
	} {
		shared, _ := Options(time.Minute)
		shared.Transport = server.Client()
		options := &azqueue.ClientOptions{ClientOptions: shared}
		client, err := azqueue.NewServiceClient(server.URL, credential{failingChain{cause}}, options)
		if err != nil {
			t.Fatal(err)
		}
		_, err = client.CreateQueue(t.Context(), "orders", nil)
		if err = Classify(err); !errors.Is(err, kind) || !NotApplied(err) {
			t.Errorf("got %v, want %v", err, kind)
		}
	}
}

func TestUntrustedCertificate(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	client, err := connect("QueueEndpoint=" + server.URL + ";SharedAccessSignature=sig=" + secret)
	if err != nil {
		t.Fatal(err)
	}
	_, err = client.CreateQueue(t.Context(), "orders", nil)
	if got := Classify(err); !errors.Is(got, fault.ErrDenied) || !NotApplied(err) || strings.Contains(got.Error(), secret) {
		t.Errorf("got %v, and NotApplied is %v", got, NotApplied(err))
	}
}
