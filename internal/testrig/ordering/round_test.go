package ordering

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// check returns how many different events were handled, and the first that came early.
func check(handled []int, groups int) (distinct int, err error) {
	next := make([]int, groups)
	for _, n := range handled {
		group, number := n%groups, n/groups
		if number > next[group] {
			return distinct, fmt.Errorf("number %d of group %d came before number %d", number, group, next[group])
		}
		if number == next[group] {
			next[group]++
			distinct++
		}
	}
	return distinct, nil
}

func TestOrder(t *testing.T) {
	server := testsvc.Postgres(t)
	t.Run("PostgreSQL", func(t *testing.T) { round(t, testsvc.WithParams(server.URL(t), "lease=2s"), server.URL(t)) })
	t.Run("NATS", func(t *testing.T) {
		round(t, testsvc.StartNATS(t, testsvc.NATSOptions{}).URL+"?lease=3s", server.URL(t))
	})
	t.Run("RabbitMQ", func(t *testing.T) { round(t, testsvc.RabbitMQURL(t), server.URL(t)) })
}

func round(t *testing.T, broker, database string) {
	messages, groups, kills := 1200, 40, 1
	if os.Getenv("CLAIMBUS_TEST_FULL") != "" {
		messages, groups, kills = 100_000, 1000, 20
	}
	ctx, began := t.Context(), time.Now()
	w := world{Broker: broker, Database: database, Queue: fmt.Sprint("ordering-", began.UnixNano()), Dir: t.TempDir(), Groups: groups}
	db := w.prepare(ctx, t)

	roles := []string{"producer", "consumer", "relay", "consumer", "relay", "consumer"}
	processes := make([]*testsvc.Process, len(roles))
	for i, role := range roles {
		processes[i] = w.start(t, role)
	}
	// Each kill follows a step of work, and comes while the next is under way.
	steps := kills*len(roles) + 1
	ahead := max(messages/steps, messages/20)
	var handled []int
	for step := 1; step <= steps; step++ {
		goal := messages * step / steps
		_, err := db.Exec(ctx, "UPDATE allowed SET n = $1", min(goal+ahead, messages))
		must(t, err)
		handled = w.await(t, goal, processes)
		if i := step % len(roles); step < steps {
			processes[i].Kill()
			processes[i] = w.start(t, roles[i])
		}
	}
	failed, err := os.ReadDir(filepath.Join(w.Dir, "failed"))
	must(t, err)
	t.Logf("%d messages in %d groups, in order after %v: %d failed once, %d repeats, %d kills",
		messages, groups, time.Since(began).Round(time.Second), len(failed), len(handled)-messages, steps-1)
	if len(failed) < messages/40 {
		t.Error("too few messages failed")
	}

	first, second := slices.Index(handled, 7), slices.Index(handled, 7+groups)
	handled[first], handled[second] = handled[second], handled[first]
	if _, err := check(handled, groups); err == nil {
		t.Error("the checker missed a planted swap")
	}
}

func (w world) prepare(ctx context.Context, t *testing.T) *pgx.Conn {
	must(t, os.WriteFile(w.journal(), nil, 0o600))
	must(t, os.Mkdir(filepath.Join(w.Dir, "failed"), 0o700))
	b, err := bus.Open(ctx, bus.Config{TransportURL: w.Broker, StoreURL: filepath.Join(w.Dir, "store")})
	must(t, err)
	must(t, b.Endpoint(w.Queue, bus.EndpointConfig{Ordered: true}).Declare(ctx))
	must(t, b.Close())
	db, err := pgx.Connect(ctx, w.Database)
	must(t, err)
	t.Cleanup(func() { _ = db.Close(context.WithoutCancel(ctx)) })
	_, err = db.Exec(ctx, "CREATE TABLE progress AS SELECT 0 AS sent; CREATE TABLE allowed AS SELECT 0 AS n")
	must(t, err)
	return db
}

func (w world) start(t *testing.T, role string) *testsvc.Process {
	settings, err := json.Marshal(w)
	must(t, err)
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+"="+role, worldVariable+"="+string(settings))
	return testsvc.Start(t, cmd)
}

// await returns the journal once it has so many different events, all in order.
func (w world) await(t *testing.T, goal int, processes []*testsvc.Process) []int {
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(50 * time.Millisecond) {
		text, err := os.ReadFile(w.journal())
		must(t, err)
		var handled []int
		for line := range strings.FieldsSeq(string(text)) {
			n, err := strconv.Atoi(line)
			must(t, err)
			handled = append(handled, n)
		}
		distinct, err := check(handled, w.Groups)
		if err == nil && distinct >= goal {
			return handled
		}
		if err == nil && time.Now().After(deadline) {
			err = fmt.Errorf("%d of %d messages have come", distinct, goal)
		}
		if err != nil {
			for _, p := range processes {
				output := p.Output()
				t.Log(output[max(len(output)-2000, 0):])
			}
			t.Fatal(err)
		}
	}
}
