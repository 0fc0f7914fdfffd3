package awsconf

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/smithy-go"

	"github.com/claimbus/claimbus/internal/fault"
)

// deniedCodes can arrive under a status that does not give their kind away.
var deniedCodes = []string{
	"AccessDenied", "AccessDeniedException", "AuthorizationError", "ExpiredToken", "ExpiredTokenException",
	"InvalidAccessKeyId", "InvalidClientTokenId", "InvalidSecurity", "InvalidSignatureException", "InvalidToken",
	"KMS.AccessDeniedException", "KMSAccessDenied", "KmsAccessDenied", "SignatureDoesNotMatch", "TokenRefreshRequired",
	"UnrecognizedClientException",
}

// Classify wraps an SDK error in fault.ErrDenied if the credentials are at
// fault, and otherwise in fault.ErrUnavailable: what nobody knows to be final is
// waited out. So a driver picks out the answers that it does know first. Nil,
// the end of a context and a request that the SDK finds invalid pass unchanged.
func Classify(err error) error {
	if kind := kindOf(err); kind != nil && !errors.Is(err, kind) {
		return fmt.Errorf("%w: %w", kind, withoutRequest{err})
	}
	return err
}

// withoutRequest leaves out the signed headers, and so the session token, that
// AWS quotes when it refuses a signature.
type withoutRequest struct{ error }

func (e withoutRequest) Error() string {
	text, _, _ := strings.Cut(e.error.Error(), "The Canonical String")
	return strings.TrimSpace(text)
}

func (e withoutRequest) Unwrap() error { return e.error }

func kindOf(err error) error {
	switch {
	case err == nil, is[*smithy.CanceledError](err) && !Unsigned(err), errors.Is(err, context.Canceled), is[smithy.InvalidParamsError](err):
		return nil
	case passing(err):
		return fault.ErrUnavailable
	case is[*tls.CertificateVerificationError](err), slices.Contains(deniedCodes, code(err)),
		status(err) == http.StatusUnauthorized, status(err) == http.StatusForbidden,
		Unsigned(err) && credentialsRefused(err):
		return fault.ErrDenied
	}
	return fault.ErrUnavailable
}

// passing reports whether a server said that the trouble is on its side.
func passing(err error) bool {
	// The first is STS's, when it cannot reach an identity provider.
	return code(err) == "IDPCommunicationError" || Throttled(code(err)) || status(err) >= http.StatusInternalServerError ||
		status(err) == http.StatusTooManyRequests || status(err) == http.StatusRequestTimeout
}

// credentialsRefused tells credentials that are wrong or absent from a provider
// that is down. The SDK's chain ends at the instance's role, so finding none
// there means that none are set up.
func credentialsRefused(err error) bool {
	return status(err) >= http.StatusBadRequest || is[*credentials.StaticCredentialsEmptyError](err) ||
		strings.Contains(err.Error(), "no EC2 IMDS role found")
}

// Unsigned reports whether a request was never made, for want of credentials.
// The SDK has no type for that.
func Unsigned(err error) bool { return err != nil && strings.Contains(err.Error(), "get identity: ") }

// Throttled reports whether an error code means too many calls.
func Throttled(code string) bool {
	_, known := retry.DefaultThrottleErrorCodes[code]
	return known || strings.Contains(code, "Throttl")
}

// Code is the service's name for an error, or "". A credential provider's answer
// is not the service's.
func Code(err error) string {
	if Unsigned(err) {
		return ""
	}
	return code(err)
}

// Status is the HTTP status of the service's answer, or 0.
func Status(err error) int {
	if Unsigned(err) {
		return 0
	}
	return status(err)
}

func code(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}

func status(err error) int {
	type httpError interface {
		error
		HTTPStatusCode() int
	}
	if answer, ok := errors.AsType[httpError](err); ok {
		return answer.HTTPStatusCode()
	}
	return 0
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
