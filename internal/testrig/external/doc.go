// Package external tests claimbus with libraries that it does not itself require:
// bus/otelbus with the OpenTelemetry SDK, and databus/watermill with Watermill's
// own suite, middleware and AMQP driver.
//
// It is a module of its own because whatever claimbus's go.mod requires, even
// for tests, raises the versions of every program that imports it.
package external
