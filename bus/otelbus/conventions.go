package otelbus

import "go.opentelemetry.io/otel/attribute"

// The names below are those of version 1.43 of the semantic conventions. They
// are written out because that version's semconv package would raise every
// program's OpenTelemetry to a release that has it.
const (
	schemaURL = "https://opentelemetry.io/schemas/1.43.0"

	systemKey        = attribute.Key("messaging.system")
	destinationKey   = attribute.Key("messaging.destination.name")
	subscriptionKey  = attribute.Key("messaging.destination.subscription.name")
	operationNameKey = attribute.Key("messaging.operation.name")
	operationTypeKey = attribute.Key("messaging.operation.type")
	messageIDKey     = attribute.Key("messaging.message.id")
	bodySizeKey      = attribute.Key("messaging.message.body.size")
	serverAddressKey = attribute.Key("server.address")
	serverPortKey    = attribute.Key("server.port")
	errorTypeKey     = attribute.Key("error.type")

	systemSQS  = "aws_sqs"
	systemSNS  = "aws.sns"
	otherError = "_OTHER"
)
