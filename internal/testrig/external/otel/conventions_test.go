package otel_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/semconv/v1.43.0/messagingconv"
)

// otelbus writes the conventions' names out, so a slip would not fail to compile.
func TestNamesAreTheConventions(t *testing.T) {
	var source strings.Builder
	for _, file := range []string{"conventions.go", "metrics.go"} {
		text, err := os.ReadFile("../../../../bus/otelbus/" + file)
		if err != nil {
			t.Fatal(err)
		}
		source.Write(text)
	}
	names := []string{
		semconv.SchemaURL, semconv.ErrorTypeOther.Value.AsString(),
		semconv.MessagingSystemAWSSQS.Value.AsString(), semconv.MessagingSystemAWSSNS.Value.AsString(),
		messagingconv.ClientSentMessages{}.Name(), messagingconv.ClientConsumedMessages{}.Name(),
		messagingconv.ClientOperationDuration{}.Name(), messagingconv.ProcessDuration{}.Name(),
	}
	for _, key := range []attribute.Key{
		semconv.MessagingSystemKey, semconv.MessagingDestinationNameKey, semconv.MessagingDestinationSubscriptionNameKey,
		semconv.MessagingOperationNameKey, semconv.MessagingOperationTypeKey, semconv.MessagingMessageIDKey,
		semconv.MessagingMessageBodySizeKey, semconv.ServerAddressKey, semconv.ServerPortKey, semconv.ErrorTypeKey,
	} {
		names = append(names, string(key))
	}
	for _, name := range names {
		if !strings.Contains(source.String(), strconv.Quote(name)) {
			t.Errorf("otelbus does not have the name %s", name)
		}
	}
}
