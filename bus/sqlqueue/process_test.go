package sqlqueue_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// TestMain makes the test binary a consumer, when given a URL.
func TestMain(m *testing.M) {
	if url := os.Getenv("CLAIMBUS_TEST_CONSUME"); url != "" {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
		fmt.Println("failed:", consume(ctx, url))
		cancel()
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// consume prints each ID, and acknowledges every message up to one named "hang".
func consume(ctx context.Context, url string) error {
	tr, err := transport.Open(ctx, url)
	if err != nil {
		return err
	}
	if err := tr.Declare(ctx, jobs.Name, nil); err != nil {
		return err
	}
	r, err := tr.OpenReceiver(ctx, jobs.Name, 0)
	fmt.Println("listening")
	for err == nil {
		var ds []*transport.Delivery
		if ds, err = r.Receive(ctx, 5); err != nil {
			break
		}
		for _, d := range ds {
			if fmt.Println(d.ID); d.ID == "hang" {
				<-ctx.Done()
			}
		}
		errs := make([]error, len(ds))
		r.Settle(ctx, transport.Ack, ds, errs)
		err = errors.Join(errs...)
	}
	return err
}

func (d *database) startConsumer(params string) *testsvc.Process {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "CLAIMBUS_TEST_CONSUME="+testsvc.WithParams(d.url, params))
	return testsvc.Start(d.T, cmd)
}

func awaitLine(p *testsvc.Process, line string) {
	p.Await(func(context.Context) error {
		if !strings.Contains(p.Output(), line+"\n") {
			return errors.New("no line " + line)
		}
		return nil
	})
}

func (d *database) await(query string) {
	d.Helper()
	for d.count(query) == 0 {
		d.must(pause.For(d.ctx, 20*time.Millisecond))
	}
}

func testKilledConsumer(d *database) {
	consumer, tr := d.startConsumer("lease=1s"), d.transport(sqlqueue.Config{})
	awaitLine(consumer, "listening")
	d.must(d.send(tr, jobs, "hang", "next"))
	awaitLine(consumer, "hang")
	consumer.Kill()
	for _, delivery := range d.expect(d.receiver(tr), "hang", "next") {
		if !delivery.Redelivered {
			d.Errorf("%s is not marked as a redelivery", delivery.ID)
		}
	}
}

func testCompetingProcesses(d *database) {
	consumers := []*testsvc.Process{d.startConsumer("lease=1h"), d.startConsumer("lease=1h"), d.startConsumer("lease=1h")}
	tr, want := d.declared(sqlqueue.Config{}), numbers(300)
	for _, consumer := range consumers {
		awaitLine(consumer, "listening")
	}
	for ids := range slices.Chunk(want, 10) {
		d.must(d.send(tr, jobs, ids...))
	}
	d.await("SELECT 1 - count(*) FROM (SELECT 1 FROM claimbus_messages LIMIT 1) AS any_left")
	var got []string
	for _, consumer := range consumers {
		got = append(got, strings.Fields(consumer.Output())[1:]...)
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		d.Errorf("not each message exactly once: %q", got)
	}
}
