// Lambda restores messages that something else received, with package databus
// and no bus. It reads an SQS event in the JSON that AWS Lambda passes, and
// writes the partial batch response. In a function, give lambda.Start the
// handle method instead.
//
//	CLAIMBUS_STORE=s3://bucket/prefix go run ./examples/lambda < event.json
//
// Retries and dead letters are then SQS's own. Senders list the queue in
// bus.Config.ForeignQueues, so that its blobs go when their retention ends.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"

	"github.com/claimbus/claimbus/blobstore"
	_ "github.com/claimbus/claimbus/blobstore/s3store" // s3://
	"github.com/claimbus/claimbus/bus/awssqs"
	"github.com/claimbus/claimbus/databus"
)

// Scan is the message, as its sender declares it.
type Scan struct {
	Notes string
	Image databus.Blob
}

// Event is the part of Lambda's SQS event that is needed.
type Event struct{ Records []Record }

// Record is one SQS message.
type Record struct {
	MessageID         string                      `json:"messageId"`
	Body              string                      `json:"body"`
	MessageAttributes map[string]awssqs.Attribute `json:"messageAttributes"`
}

// Response names the messages that SQS is to deliver again. The event source
// mapping must have ReportBatchItemFailures on, or Lambda deletes them.
type Response struct {
	Failures []Failure `json:"batchItemFailures"`
}

// Failure names one of them.
type Failure struct {
	MessageID string `json:"itemIdentifier"`
}

func main() {
	if err := run(context.Background(), os.Stdin, os.Stdout, slog.Default()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, in io.Reader, out io.Writer, logger *slog.Logger) error {
	store, err := blobstore.Open(ctx, os.Getenv("CLAIMBUS_STORE"))
	if err != nil {
		return fmt.Errorf("CLAIMBUS_STORE: %w", err)
	}
	defer store.Close()
	claims, err := databus.New(databus.Config{Store: store})
	if err != nil {
		return err
	}
	var event Event
	if err := json.NewDecoder(in).Decode(&event); err != nil {
		return fmt.Errorf("reading the event: %w", err)
	}
	response, err := function{claims, logger}.handle(ctx, event)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(response)
}

type function struct {
	claims *databus.DataBus
	logger *slog.Logger
}

func (f function) handle(ctx context.Context, event Event) (Response, error) {
	response := Response{Failures: []Failure{}}
	for _, record := range event.Records {
		if err := f.process(ctx, record); err != nil {
			f.logger.Error("a scan failed", "messageId", record.MessageID, "error", err)
			response.Failures = append(response.Failures, Failure{record.MessageID})
		}
	}
	return response, ctx.Err()
}

func (f function) process(ctx context.Context, record Record) error {
	envelope, err := awssqs.Decode(record.MessageID, record.Body, record.MessageAttributes)
	if err != nil {
		return err
	}
	var scan Scan
	if err := f.claims.Restore(ctx, &envelope, &scan); err != nil {
		return err
	}
	image, err := scan.Image.Open(ctx)
	if err != nil {
		return err
	}
	defer image.Close()
	size, err := io.Copy(io.Discard, image) // the end of the stream verifies it
	if err != nil {
		return err
	}
	f.logger.Info("restored a scan", "id", envelope.ID, "notes", len(scan.Notes), "image", size)
	return nil
}
