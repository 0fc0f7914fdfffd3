package awsconf

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/claimbus/claimbus/internal/fault"
)

func TestFailureOfACredentialProvider(t *testing.T) {
	answer := func(status int, code string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code></Error></ErrorResponse>", code)
		}
	}
	for _, c := range []struct {
		name      string
		container bool
		provider  http.HandlerFunc
		want      error
	}{
		{"STS is down", false, answer(503, "ServiceUnavailable"), fault.ErrUnavailable},
		{"STS throttles", false, answer(400, "Throttling"), fault.ErrUnavailable},
		{"STS cannot reach the identity provider", false, answer(400, "IDPCommunicationError"), fault.ErrUnavailable},
		{"STS hangs up", false, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, fault.ErrUnavailable},
		{"STS denies the role", false, answer(403, "AccessDenied"), fault.ErrDenied},
		{"STS refuses the token", false, answer(400, "InvalidIdentityToken"), fault.ErrDenied},
		{"STS says not found", false, answer(404, "NotFound"), fault.ErrDenied},
		{"the container's agent is down", true, answer(500, ""), fault.ErrUnavailable},
		{"the container's agent refuses", true, answer(401, ""), fault.ErrDenied},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := httptest.NewServer(c.provider)
			defer server.Close()
			client := func(provider aws.CredentialsProvider) *sts.Client {
				return sts.New(sts.Options{BaseEndpoint: &server.URL, Region: "us-east-1", Credentials: provider, Retryer: aws.NopRetryer{}})
			}
			var provider aws.CredentialsProvider = stscreds.NewAssumeRoleProvider(
				client(credentials.NewStaticCredentialsProvider("a", "b", "")), "arn:aws:iam::111111111111:role/test")
			if c.container {
				provider = endpointcreds.New(server.URL, func(o *endpointcreds.Options) { o.Retryer = aws.NopRetryer{} })
			}
			_, err := client(aws.NewCredentialsCache(provider)).GetCallerIdentity(t.Context(), nil)
			if Code(err) != "" || Status(err) != 0 {
				t.Errorf("the provider's answer is taken for the service's: %v", err)
			}
			err = Classify(err)
			if !errors.Is(err, c.want) || errors.Is(err, fault.ErrDenied) == errors.Is(err, fault.ErrUnavailable) {
				t.Errorf("got %v, want only %v", err, c.want)
			}
		})
	}
}
