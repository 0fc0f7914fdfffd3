package main

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

// next handles a queue's next order.
func (s site) next(queue string) (m bus.Message[order], scanSize int64) {
	ctx, stop := context.WithCancel(s.T.Context())
	defer stop()
	if s.ready(queue) == 0 {
		s.T.Fatal("no message is ready")
	}
	endpoint := s.bus(bus.Config{}).Endpoint(queue, bus.EndpointConfig{Concurrency: 1})
	bus.Handle(endpoint, func(_ context.Context, got *bus.Message[order]) error {
		m = *got
		scanSize = got.Body.Scan.Size()
		stop()
		return nil
	})
	s.must(endpoint.Run(ctx))
	return m, scanSize
}

func TestABacklogAndAFullStoreShow(t *testing.T) {
	s := newSite(t)
	s.write("a", noise(2<<20))
	s.Run(0, "send", "files", "a")
	s.Run(0, "receive", "files", "--out", "out", "--count", "1")
	id := clitest.JSON[sentFile](s.Run(0, "send", "files", "a", "--json"))[0].ID
	s.Run(0, "send", "filez", os.DevNull)
	_, err := janitor.Sweep(t.Context(), s.bus(bus.Config{}).Store(), janitor.Config{})
	s.must(err)

	s.Run(1, "status").Says("Waiting messages: 2", "Stored: 2 blobs (4.0 MiB)", "queue files has 1 waiting message", "queue filez has 1", "2 alerts")
	s.Run(0, "status", "--max-unread", "1")
	s.Run(0, "queues").Says("NEVER READ", "stopped")
	s.Run(0, "queues", "files").Omits("filez")
	s.Run(0, "usage").Says("queue files: 2 blobs (4.0 MiB)", "to be freed after")
	s.Run(0, "find", id).Says("may be waiting in files", "2.0 MiB")
	s.Run(1, "find", "typo").Says("no trace")

	const down = "amqp://user:hunter2@127.0.0.1:1"
	s.Run(0, "status", "--transport", down).Says("Waiting messages: unknown", "the broker does not answer").Omits("hunter2")
	all := clitest.JSON[ops.Queues](s.Run(0, "queues", "--json", "--transport", down).Omits("hunter2"))[0]
	if len(all.Queues) != 2 || all.Queues[0].Waiting.Known() || all.Queues[0].State != ops.Stopped || all.BrokerError == "" {
		t.Errorf("got %+v", all)
	}
}

func TestCorrectingALetter(t *testing.T) {
	s := newSite(t)
	s.kill(s.bus(bus.Config{}), "q", map[string]order{"a": {Note: "smudged", Scan: databus.FromBytes([]byte(noise(2 << 20)))}, "b": {Note: "x,y=z"}})
	s.lists(1, "--header", "Note=x,y=z")
	s.Run(2, "dead", "list", "--header", "note")
	s.Run(0, "dead", "show", "a", "--out", "fix")
	body, err := os.ReadFile(s.path("fix/body.json"))
	s.must(err)
	s.write("good.json", strings.Replace(string(body), "smudged", "clear", 1))
	s.write("bad.json", "{\n\"Note\": clear}")

	s.Run(2, "dead", "edit", "a")
	s.Run(1, "dead", "edit", "a", "--body", "bad.json").Says("line 2")
	s.Run(1, "dead", "edit", "a", "--remove-header", "typo").Says("no header")
	s.Run(0, "dead", "edit", "a", "--body", "good.json", "--dry-run")
	s.Run(0, "actions").Says("No actions")
	s.Run(0, "dead", "edit", "a", "--body", "good.json", "--header", "NOTE=fixed").Says("corrected and replayed")
	if m, size := s.next("q"); m.ID != "a" || m.Body.Note != "clear" || m.Headers["note"] != "fixed" || size != 2<<20 {
		t.Errorf("got %+v", m)
	}
	s.Run(0, "dead", "show", "a", "--payload").Says("Archived", `"smudged"`)
	s.Run(0, "dead", "discard", "--header", "note=x,y=z", "--yes")
	s.Run(0, "actions").Says("a: changed the body, header note", "b: by header note").Omits("x,y")
	s.Run(0, "find", "b").Says("It was discarded by")
}

func TestSendingAnyMessage(t *testing.T) {
	s := newSite(t)
	note := strings.Repeat("é", 3<<20)
	s.write("order.json", "\ufeff{\r\n\"Note\": \""+note+"\"\r\n}\r\n")
	s.write("cut.json", `{"Note":`)
	s.write("utf16.json", "\xff\xfe{\x00}\x00")
	s.Run(2, "send", "q", "--type", "order")
	s.Run(2, "send", "q", "cut.json", "--type", "order", "--body", "order.json")
	s.Run(1, "send", "q", "--type", "order", "--body", "cut.json").Says("nothing was sent", "line 1")
	s.Run(1, "send", "q", "--type", "order", "--body", "utf16.json").Says("UTF-16")
	s.Run(0, "send", "q", "--type", "order", "--body", "order.json", "--id", "a", "--header", "tenant=acme").Says("as a")
	if m, _ := s.next("q"); m.ID != "a" || m.Body.Note != note || m.Headers["tenant"] != "acme" {
		t.Errorf("got %s with %v and %d bytes", m.ID, m.Headers, len(m.Body.Note))
	}
}
