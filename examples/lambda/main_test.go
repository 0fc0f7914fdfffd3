package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A bus sends to an SQS emulator. The test stands in for Lambda: it receives
// with the plain SDK, and writes the event.
func TestRestoresWhatAnotherClientReceived(t *testing.T) {
	server := testsvc.Moto(t)
	server.Setenv(t)
	storeURL := server.StoreURL(t)
	t.Setenv("CLAIMBUS_STORE", storeURL)
	queue := "scans-" + rand.Text()
	b, err := bus.Open(t.Context(), bus.Config{
		TransportURL: server.TransportURL(), StoreURL: storeURL, MaxMessageSize: bus.LimitSQSClassic, ForeignQueues: []string{queue},
	})
	must(t, err)
	defer b.Close()
	notes := strings.Repeat("compressible ", 50_000)
	scans := map[string]Scan{
		"plain": {Notes: "short"}, "compressed": {Notes: notes}, "stored": {Notes: notes, Image: databus.FromReader(io.LimitReader(rand.Reader, 2<<20))},
	}
	for id, scan := range scans {
		_, err := b.Send(t.Context(), queue, scan, bus.WithID(id))
		must(t, err)
	}

	client := sqs.New(sqs.Options{
		Region: "us-east-1", BaseEndpoint: aws.String(server.Endpoint),
		Credentials: credentials.NewStaticCredentialsProvider(server.AccessKey, server.SecretKey, ""),
	})
	found, err := client.GetQueueUrl(t.Context(), &sqs.GetQueueUrlInput{QueueName: &queue})
	must(t, err)
	records := []map[string]any{{"messageId": "broken", "body": "not JSON"}}
	for len(records) <= len(scans) {
		got, err := client.ReceiveMessage(t.Context(), &sqs.ReceiveMessageInput{
			QueueUrl: found.QueueUrl, MessageAttributeNames: []string{"All"}, WaitTimeSeconds: 20, VisibilityTimeout: 600,
		})
		if must(t, err); len(got.Messages) == 0 {
			t.Fatal("a message is missing")
		}
		m, attributes := got.Messages[0], map[string]any{}
		for name, a := range m.MessageAttributes {
			attributes[name] = map[string]any{"dataType": a.DataType, "stringValue": a.StringValue, "binaryValue": a.BinaryValue}
		}
		records = append(records, map[string]any{"messageId": m.MessageId, "body": m.Body, "messageAttributes": attributes, "eventSource": "aws:sqs"})
	}
	event, err := json.Marshal(map[string]any{"Records": records})
	must(t, err)

	var response, logs strings.Builder
	must(t, run(t.Context(), bytes.NewReader(event), &response, slog.New(slog.NewTextHandler(&logs, nil))))
	if want := `{"batchItemFailures":[{"itemIdentifier":"broken"}]}` + "\n"; response.String() != want {
		t.Errorf("the response is %s", &response)
	}
	for id, scan := range scans {
		if want := fmt.Sprintf("id=%s notes=%d image=%d\n", id, len(scan.Notes), scan.Image.Size()); !strings.Contains(logs.String(), want) {
			t.Errorf("no %q in:\n%s", want, &logs)
		}
	}
}
