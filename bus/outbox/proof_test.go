package outbox_test

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/bus/outbox/spool"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestProofs(t *testing.T) {
	orders, kills, outage := 500, 4, 2*time.Second
	if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
		orders, kills, outage = 10_000, 50, time.Minute
	}
	rabbit := testsvc.StartRabbitMQ(t)
	t.Run("ExactlyOnceThroughKills", func(t *testing.T) { proveExactlyOnce(t, rabbit, orders, kills) })
	t.Run("SpoolThroughOutage", func(t *testing.T) { proveSpool(t, rabbit, outage) })
}

// victim is a role's process, and the query that counts the orders it has passed on.
type victim struct {
	role, progress string
	process        *testsvc.Process
}

func proveExactlyOnce(t *testing.T, rabbit *testsvc.RabbitMQ, orders, kills int) {
	db := st.Postgres(t, testsvc.Postgres(t).URL(t))
	w := world{rabbit.URL, t.TempDir(), db.Location}
	f := newFixture(t, db, bus.Config{TransportURL: w.broker, StoreURL: w.store}, outbox.Config{})
	db.Do(t, `CREATE TABLE quota AS SELECT 0 AS n; CREATE TABLE orders (n int PRIMARY KEY, token text);
		CREATE TABLE effects (step text, token text)`)

	victims := []*victim{
		{role: "producer", progress: "SELECT count(*) FROM orders"},
		{role: "relay", progress: "SELECT count(*) - (SELECT count(*) FROM claimbus_outbox_messages WHERE queue = 'queue.billing') FROM orders"},
		{role: "consumer", progress: "SELECT count(*) FROM effects WHERE step = 'billed'"},
	}
	var output strings.Builder
	kill := func(v *victim) {
		v.process.Kill()
		output.WriteString(v.process.Output())
	}
	for _, v := range victims {
		v.process = w.start(t, v.role)
	}
	defer func() {
		for _, v := range victims {
			kill(v)
		}
		said := output.String()
		t.Logf("%d orders, %d kills of each process, %d rollbacks, %d repeats dropped",
			orders, kills, strings.Count(said, "rolled back"), strings.Count(said, "dropped a repeat"))
		if t.Failed() || strings.Contains(said, "ended:") {
			t.Error(strings.NewReplacer("rolled back\n", "", "dropped a repeat\n", "").Replace(said))
		}
	}()

	// Each round allows more orders, and kills each process at a random one of them.
	share := orders / kills
	for round := range kills {
		killAt := map[*victim]int{}
		for _, v := range victims {
			killAt[v] = round*share + 1 + rand.N(share)
		}
		_, err := db.Exec("UPDATE quota SET n = $1", (round+1)*share)
		st.Must(t, err)
		st.Eventually(t, "each process has been killed", func() bool {
			for v, at := range killAt {
				if db.Number(t, v.progress) >= at {
					kill(v)
					v.process = w.start(t, v.role)
					delete(killAt, v)
				}
			}
			return len(killAt) == 0
		})
	}

	st.Eventually(t, "every order is shipped", func() bool {
		return db.Number(t, "SELECT count(DISTINCT token) FROM effects JOIN orders USING (token) WHERE step = 'shipped'") == orders
	})
	// Any repeat that is still on its way gets its chance to do harm.
	f.awaitWaiting(0)
	for _, queue := range []string{"billing", "shipping"} {
		st.Eventually(t, queue+" is empty", func() bool {
			ready, err := f.bus.Transport().Ready(t.Context(), queue)
			return err == nil && ready == 0
		})
	}
	time.Sleep(time.Second)
	for what, query := range map[string]string{
		"steps did not happen exactly once": `SELECT count(*) FROM orders CROSS JOIN (VALUES ('billed'), ('shipped')) AS steps (step)
			LEFT JOIN (SELECT step, token, count(*) AS times FROM effects GROUP BY 1, 2) AS seen USING (step, token) WHERE times IS DISTINCT FROM 1`,
		"effects are of no committed order": "SELECT count(*) FROM effects LEFT JOIN orders USING (token) WHERE n IS NULL",
	} {
		if n := db.Number(t, query); n > 0 {
			t.Errorf("%d %s", n, what)
		}
	}
}

// proveSpool kills the broker under load, and the sender during the outage.
func proveSpool(t *testing.T, rabbit *testsvc.RabbitMQ, outage time.Duration) {
	w := world{rabbit.URL, t.TempDir(), filepath.Join(t.TempDir(), "spool.db")}
	got := st.Receive(t, st.Open(t, bus.Config{TransportURL: w.broker, StoreURL: w.store}), "spooled")
	senders := []*testsvc.Process{w.start(t, "spooler")}
	success := regexp.MustCompile(`(?m)^sent (\S+)\n`)
	sent := func() (ids []string) {
		for _, sender := range senders {
			said := sender.Output()
			if _, failure, failed := strings.Cut(said, "ended:"); failed {
				t.Fatal("a send failed:", failure)
			}
			for _, match := range success.FindAllStringSubmatch(said, -1) {
				ids = append(ids, match[1])
			}
		}
		return ids
	}
	sendFor := func(d time.Duration) {
		before := len(sent())
		time.Sleep(d)
		st.Eventually(t, "sends go on", func() bool { return len(sent()) > before+100 })
	}

	got.Await(t, 100)
	rabbit.Kill()
	began, before := time.Now(), len(sent())
	sendFor(outage / 2)
	senders[0].Kill()
	senders = append(senders, w.start(t, "spooler"))
	sendFor(outage / 2)
	rabbit.Restart()
	t.Logf("%d sends succeeded in an outage of %v", len(sent())-before, time.Since(began).Round(time.Second))
	sendFor(time.Second)

	// What the sender leaves in the spool goes out from the next process.
	senders[1].Kill()
	st.Open(t, bus.Config{TransportURL: w.broker, StoreURL: w.store, Spool: spool.New(w.data, spool.Config{})})
	ids := sent()
	for _, id := range ids {
		got.Get(t, id)
	}
	distinct, all := got.Count()
	t.Logf("all %d messages arrived, with %d repeats", len(ids), all-distinct)
}
