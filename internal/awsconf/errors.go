package awsconf

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/claimbus/claimbus/internal/fault"
)

// Codes that can arrive under a status which does not give their kind away.
var (
	deniedCodes = []string{
		"AccessDenied", "AccessDeniedException", "AuthorizationError", "ExpiredToken", "ExpiredTokenException",
		"InvalidAccessKeyId", "InvalidClientTokenId", "InvalidSecurity", "InvalidSignatureException", "InvalidToken",
		"KMS.AccessDeniedException", "KMSAccessDenied", "KmsAccessDenied", "SignatureDoesNotMatch", "TokenRefreshRequired",
		"UnrecognizedClientException",
	}
	transientCodes = []string{
		"IncompleteBody", "InternalError", "InternalFailure", "KMS.ThrottlingException", "KMSThrottling", "KmsThrottled",
		"OperationAborted", "RequestTimeout", "RequestTimeoutException", "ServiceUnavailable", "Throttled",
	}
)

// Classify wraps an SDK error in fault.ErrDenied or fault.ErrUnavailable where
// one fits. Others, nil and the end of a context among them, pass unchanged.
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
	if err == nil || is[*smithy.CanceledError](err) || errors.Is(err, context.Canceled) {
		return nil
	}
	if is[*tls.CertificateVerificationError](err) {
		return fault.ErrDenied
	}
	status := Status(err)
	switch kind := KindOfCode(Code(err)); {
	case kind != nil:
		return kind
	case status == http.StatusNotImplemented:
		return nil
	case status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		return fault.ErrUnavailable
	case status == http.StatusUnauthorized || status == http.StatusForbidden,
		strings.Contains(err.Error(), "get identity: "): // the SDK has no type for finding no credentials
		return fault.ErrDenied
	case is[*smithyhttp.RequestSendError](err), is[*smithy.DeserializationError](err),
		is[*net.OpError](err), errors.Is(err, io.ErrUnexpectedEOF):
		return fault.ErrUnavailable
	}
	return nil
}

// KindOfCode returns fault.ErrDenied, fault.ErrUnavailable or nil for an error
// code, such as that of one entry in a batch.
func KindOfCode(code string) error {
	_, throttled := retry.DefaultThrottleErrorCodes[code]
	switch {
	case throttled || slices.Contains(transientCodes, code):
		return fault.ErrUnavailable
	case slices.Contains(deniedCodes, code):
		return fault.ErrDenied
	}
	return nil
}

// Code is the service's name for an error, or "".
func Code(err error) string {
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		return answer.ErrorCode()
	}
	return ""
}

// Status is the HTTP status that came with an error, or 0.
func Status(err error) int {
	if answer, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && answer.Response != nil {
		return answer.HTTPStatusCode()
	}
	return 0
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
