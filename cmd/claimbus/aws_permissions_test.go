package main

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/bus/outbox/spool"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// TestAWSPermissions runs every role on S3 and SQS with what the docs give it.
func TestAWSPermissions(t *testing.T) {
	minio, queues := testsvc.MinIO(t), testsvc.Fauxqs(t)
	read := func(paths ...string) (text string) {
		for _, path := range paths {
			page, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			text += string(page)
		}
		return text
	}
	const limits = "Read a limit before the first send (optional)"
	const seeing = "See the queues (optional)"

	t.Run("Documented", func(t *testing.T) {
		sending := []string{"Send", "Publish", limits, "See a topic's subscribers (optional)"}
		g := newAWSGate(t, minio, queues, read("../../docs/drivers/s3store.md", "../../docs/drivers/awssqs.md"), map[string]awsRole{
			"sender":   {[]string{"Sender"}, append([]string{"Write pointers"}, sending...)},
			"relay":    {[]string{"Sender"}, sending},
			"spool":    {[]string{"Sender", "Spool"}, sending},
			"endpoint": {[]string{"Endpoint"}, []string{"Run an endpoint", "Declare", "Follow pointers"}},
			"letters":  {[]string{"Dead letters"}, nil},
			"replay":   {[]string{"Dead letters", "Sender"}, sending},
			"leaver":   {[]string{"Unsubscribe"}, []string{"Unsubscribe"}},
			"janitor":  {[]string{"Janitor"}, []string{seeing}},
			"doctor":   {[]string{"Endpoint", "Doctor"}, []string{"Run an endpoint", "Declare", "Remove a queue", seeing}},
		})
		d := runRoles(g, queues, "documented")
		clitest.Eventually(t, "the spool's marks to go", func() bool {
			s := g.as("spool")
			s.must(s.bus(bus.Config{Spool: spool.New(d.spoolFile, spool.Config{})}).Close())
			return len(d.outboxMarks()) == 1 // the outbox's
		})
		g.as("leaver").Run(0, "unsubscribe", d.queue, d.topic, "--yes")
		g.as("janitor").Run(0, "marks", "forget", "queue."+d.queue, "queue."+d.queue, "--yes")

		// Much goes on after a denial, so that it works is no proof.
		if denials := g.denials(); len(denials) > 0 {
			t.Errorf("the docs leave out:\n%s", strings.Join(denials, "\n"))
		}
	})

	t.Run("Released", func(t *testing.T) {
		sending := []string{"Send", "Publish"}
		g := newAWSGate(t, minio, queues, read("testdata/released-aws-permissions.md"), map[string]awsRole{
			"sender":   {[]string{"Sender"}, append([]string{"Write pointers"}, sending...)},
			"relay":    {[]string{"Sender"}, sending},
			"spool":    {[]string{"Sender"}, sending},
			"endpoint": {[]string{"Endpoint"}, []string{"Run an endpoint", "Declare", "Follow pointers"}},
			"letters":  {[]string{"Janitor"}, nil},
			"replay":   {[]string{"Janitor", "Sender"}, sending},
			"janitor":  {[]string{"Janitor"}, nil},
			"doctor":   {[]string{"Janitor", "Endpoint"}, []string{"Run an endpoint", "Declare", "Remove a queue"}},
		})
		runRoles(g, queues, "released")
		if denials := g.denials(); !slices.Contains(denials, "sender: sqs:GetQueueAttributes") {
			t.Errorf("the gate let an optional call pass; it denied %q", denials)
		}
	})
}

// deployment is one queue and one topic, and the roles around them.
type deployment struct {
	*awsGate
	queue, topic string
	bucket       string // of the Extended Client
	spoolFile    string
}

func runRoles(g *awsGate, queues testsvc.SQS, name string) *deployment {
	d := &deployment{awsGate: g, queue: name + "-billing", topic: name + "-orders", bucket: queues.Bucket(g.t)}
	handled, stopEndpoint := d.startEndpoint()
	sent := d.send()
	d.relay()
	closeSpool := d.spool()
	for _, note := range append(sent, "relayed", "spooled") {
		clitest.Eventually(g.t, "the message "+note, func() bool { return handled(note) })
	}
	closeSpool()
	stopEndpoint()
	d.tendLetters()
	g.as("doctor").Run(0, "doctor", d.queue).Says("came back identical", "removed what the checks wrote").Omits("could not be checked")
	d.sweep()
	return d
}

func scanned(note string) order {
	return order{Note: note, Scan: databus.FromBytes([]byte(noise(1<<20 + 1)))}
}

const poisonCount = 3

// startEndpoint retries each message once, and then forwards its blob.
func (d *deployment) startEndpoint() (handled func(note string) bool, stop func()) {
	s := d.as("endpoint")
	s.transport += "&extended=" + d.bucket
	b := s.bus(bus.Config{})
	endpoint := b.Endpoint(d.queue, bus.EndpointConfig{Topics: []string{d.topic}, Backoff: []time.Duration{time.Millisecond}})
	var notes sync.Map
	bus.Handle(endpoint, func(ctx context.Context, m *bus.Message[order]) error {
		note := strings.TrimSpace(m.Body.Note)
		switch {
		case note == "poison":
			return bus.Permanent(errors.New(note))
		case m.Attempt == 1 && note != "spooled":
			return errors.New("the first attempt fails")
		}
		_, err := b.Send(ctx, d.queue+"-next", order{Note: note, Scan: m.Body.Scan})
		if err == nil {
			notes.Store(note, true)
		}
		return err
	})
	s.must(endpoint.Declare(d.t.Context()))
	ctx, cancel := context.WithCancel(d.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- endpoint.Run(ctx) }()
	handled = func(note string) bool {
		_, ok := notes.Load(note)
		return ok
	}
	return handled, func() {
		clitest.Eventually(d.t, "dead letters", func() bool { return endpoint.Stats().DeadLettered >= poisonCount })
		cancel()
		s.must(errors.Join(<-ended, b.Close()))
	}
}

// send returns the notes of the messages that will be handled.
func (d *deployment) send() []string {
	s := d.as("sender")
	b := s.bus(bus.Config{})
	inParts := io.MultiReader(bytes.NewReader([]byte(noise(6 << 20))))
	s.send(b, d.queue, order{Note: "streamed", Scan: databus.FromReader(inParts)})
	s.send(b, d.queue, scanned("held"), bus.WithDelay(3*time.Hour))
	for _, id := range []string{"replay", "archive", "discard"} {
		s.send(b, d.queue, scanned("poison"), bus.WithID(id))
	}
	_, err := b.Publish(d.t.Context(), d.topic, scanned("published"))
	s.must(err)

	s.transport += "&extended=" + d.bucket + "&extended_queue=" + d.queue
	s.send(s.bus(bus.Config{}), d.queue, order{Note: "pointer" + strings.Repeat(" ", 1<<20)})
	return []string{"streamed", "published", "pointer"}
}

func (d *deployment) outboxMarks() []ledger.Mark {
	s := d.as("janitor")
	b := s.bus(bus.Config{})
	marks, err := ledger.Of(b.DataBus()).Marks(d.t.Context(), "")
	s.must(errors.Join(err, b.Close()))
	return slices.DeleteFunc(marks, func(m ledger.Mark) bool { return !strings.HasPrefix(string(m.Holder), "outbox.") })
}

func (d *deployment) relay() {
	s := d.as("sender")
	ctx, stop := context.WithCancel(d.t.Context())
	defer stop()
	db, err := sql.Open("sqlite", s.path("app.db")+"?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)")
	s.must(err)
	defer db.Close()
	box, err := outbox.New(ctx, s.bus(bus.Config{}), db, outbox.SQLite, outbox.Config{})
	s.must(err)
	tx, err := db.BeginTx(ctx, nil)
	s.must(err)
	_, err = box.Send(ctx, tx, d.queue, scanned("relayed"))
	s.must(errors.Join(err, tx.Commit()))

	relay, err := outbox.New(ctx, d.as("relay").bus(bus.Config{}), db, outbox.SQLite, outbox.Config{})
	s.must(err)
	ended := make(chan error, 1)
	go func() { ended <- relay.Relay(ctx) }()
	clitest.Eventually(d.t, "the relay to empty the outbox and move its mark", func() bool {
		backlogs, err := relay.Backlogs(ctx)
		s.must(err)
		return len(backlogs) == 0 && slices.ContainsFunc(d.outboxMarks(), func(m ledger.Mark) bool { return !m.CaughtUp.IsZero() })
	})
	stop()
	s.must(<-ended)
}

func (d *deployment) spool() (closeSpool func()) {
	s := d.as("spool")
	d.spoolFile = s.path("spool.db")
	b := s.bus(bus.Config{Spool: spool.New(d.spoolFile, spool.Config{})})
	b.Pause()
	s.send(b, d.queue, scanned("spooled"))
	b.Resume()
	return func() {
		// Its message is handled a moment before its row is deleted.
		db, err := sql.Open("sqlite", d.spoolFile)
		s.must(err)
		defer db.Close()
		clitest.Eventually(d.t, "the spool to be empty", func() bool {
			var rows int
			return db.QueryRow("SELECT count(*) FROM claimbus_outbox_messages").Scan(&rows) == nil && rows == 0
		})
		s.must(b.Close())
	}
}

func (d *deployment) tendLetters() {
	s := d.as("letters")
	s.lists(poisonCount)
	s.Run(0, "dead", "show", "discard").Says("poison")
	s.Run(0, "dead", "analyze").Says("3 letters")
	s.Run(0, "dead", "archive", "archive", "--yes")
	s.Run(0, "dead", "discard", "discard", "--yes")
	d.as("replay").Run(0, "dead", "replay", "replay").Says("1 letter replayed")
	s.lists(0)
	s.lists(1, "--archived")
	s.Run(0, "actions").Says("archive: ", "discard: ", "replay: ")
}

func (d *deployment) sweep() {
	s := d.as("janitor")
	store := s.bus(bus.Config{}).Store()
	_, err := janitor.Sweep(d.t.Context(), store, janitor.Config{})
	s.must(err)
	s.Run(0, "status", "--max-unread", "100") // nothing reads the queue that the handler sends to
	report, err := janitor.Sweep(d.t.Context(), store, janitor.Config{MaxAge: time.Hour, Now: time.Now().AddDate(1, 0, 0)})
	s.must(err)
	for entry, err := range store.Walk(d.t.Context(), layout.BlobRoot) {
		d.t.Errorf("%s is left (%v), after %+v", entry.Key, err, report.Deleted)
	}
}
