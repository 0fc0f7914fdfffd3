// Package otel tests bus/otelbus with the OpenTelemetry SDK.
//
// It is a module of its own because whatever claimbus's go.mod requires, even
// for tests, raises the versions of every program that imports it. The product
// needs only OpenTelemetry's API, and leaves the SDK's version to the program.
package otel
