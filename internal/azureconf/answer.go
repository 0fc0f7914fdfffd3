package azureconf

import (
	"encoding/xml"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
)

// answer words a refusal. The SDK's own text has the whole request and response,
// which can repeat a signature.
type answer struct{ *azcore.ResponseError }

func (a answer) Error() string {
	text := fmt.Sprintf("Azure answered %d", a.StatusCode)
	// Service Bus gives the status again as its code.
	if a.ErrorCode != "" && a.ErrorCode != strconv.Itoa(a.StatusCode) {
		text += " " + oneLine(a.ErrorCode)
	}
	if reason := Reason(a.ResponseError); reason != "" {
		text += ": " + reason
	}
	return text
}

func (a answer) Unwrap() error { return a.ResponseError }

var signature = regexp.MustCompile(`(?i)\bsig(=|%3D)[^&\s'"]*`)

// Reason is the service's own explanation in err, on one line. It is "" if the
// answer was not one of Azure's error documents.
func Reason(err error) string {
	response, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok || response.RawResponse == nil {
		return ""
	}
	var document struct {
		XMLName xml.Name `xml:"Error"`
		Message string   // Storage
		Detail  string   // Service Bus
	}
	body, err := runtime.Payload(response.RawResponse)
	if err != nil || xml.Unmarshal(body, &document) != nil {
		return ""
	}
	return oneLine(signature.ReplaceAllString(document.Message+" "+document.Detail, "(signature)"))
}

// oneLine makes a server's text safe for a log or a terminal.
func oneLine(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
	return fmt.Sprintf("%.600s", strings.Join(words, " "))
}
