package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/ledger"
)

// patience is how long a step may take on a busy machine.
const patience = 3 * time.Minute

// trial is a site, and what its consumers have seen.
type trial struct {
	*testing.T
	site       Site
	deliveries []Delivery // of the consumers that have stopped
}

// newTrial makes a site on a broker, or on SQLite if there is none.
func newTrial(t *testing.T, broker string, encrypted bool) *trial {
	site := Site{Dir: t.TempDir(), Broker: broker, Encrypted: encrypted, Prefix: filepath.Base(t.Name()) + "-"}
	if broker == "" {
		site.Broker = "sqlite://" + filepath.Join(site.Dir, "queue.db")
	}
	t.Cleanup(func() {
		if log, err := os.ReadFile(site.log()); err == nil && t.Failed() {
			t.Logf("the buses logged:\n%s", log[max(0, len(log)-4<<10):])
		}
	})
	return &trial{T: t, site: site}
}

func (t *trial) call(v *version, method string, request Request) (reply Reply) {
	t.Helper()
	request.Site = t.site
	select {
	case call := <-v.node.Go("Node."+method, request, &reply, nil).Done:
		if call.Error != nil {
			t.Fatalf("%s by the %s code: %v", method, v.name, call.Error)
		}
	case <-time.After(patience):
		t.Fatalf("%s by the %s code does not return", method, v.name)
	}
	return reply
}

// start starts a consumer, and returns what stops it.
func (t *trial) start(v *version, mended bool) (stop func()) {
	t.call(v, "Start", Request{Mended: mended})
	t.Cleanup(func() { _ = v.node.Call("Node.Stop", Request{Site: t.site}, new(Reply)) }) // if the test ends early
	return func() {
		t.Helper()
		t.deliveries = append(t.deliveries, t.call(v, "Stop", Request{}).Deliveries...)
	}
}

// await polls until nothing is missing.
func (t *trial) await(every time.Duration, missing func() []string) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for left := missing(); len(left) > 0; left = missing() {
		if time.Now().After(deadline) {
			t.Fatalf("still missing: %q", left)
		}
		time.Sleep(every)
	}
}

// awaitDeliveries waits until the running consumers have seen each message, at
// each of its queues.
func (t *trial) awaitDeliveries(messages []Message, consumers ...*version) {
	t.Helper()
	t.await(50*time.Millisecond, func() (missing []string) {
		var seen []Delivery
		for _, v := range consumers {
			seen = append(seen, t.call(v, "Deliveries", Request{}).Deliveries...)
		}
		for _, m := range messages {
			for _, queue := range m.queues() {
				if !slices.ContainsFunc(seen, func(d Delivery) bool { return d.ends(m, queue) }) {
					missing = append(missing, m.ID+" at "+queue)
				}
			}
		}
		return missing
	})
}

func (m Message) queues() []string {
	if m.Route == event {
		return []string{orders, audit}
	}
	return []string{m.To}
}

// ends reports whether d is the last record of a delivery of m.
func (d Delivery) ends(m Message, queue string) bool {
	if queue == billing {
		return d.PassedInbox && d.ID == m.ID
	}
	return d.Queue == queue && d.Name == m.ID
}

// wantHandled checks that each message was handled, and was whole whenever a
// handler saw it.
func (t *trial) wantHandled(messages []Message) {
	t.Helper()
	for _, m := range messages {
		digest, err := m.parcel().digest(t.Context())
		must(t.T, err)
		id := m.ID
		if m.Route == batch {
			id += "/2"
		}
		for _, queue := range m.queues() {
			handled, sent := false, map[string]bool{}
			for _, d := range t.deliveries {
				if d.Queue != queue || d.Name != m.ID {
					continue
				}
				if d.ID != id || d.Digest != digest || d.Header != headerValue {
					t.Errorf("%s arrived changed: %+v", m.ID, d)
				}
				if !d.Failed && (d.Attempt > 1) != (m.Fate == retried) {
					t.Errorf("%s was handled at attempt %d", m.ID, d.Attempt)
				}
				handled = handled || !d.Failed
				sent[d.SentID] = true
			}
			if !handled {
				t.Errorf("%s was not handled at %s", m.ID, queue)
			}
			if len(sent) > 1 {
				t.Errorf("the handlers of %s derived different IDs for one message: %v", m.ID, sent)
			}
		}
	}
}

// wantInvoices checks that each message changed the database exactly once.
func (t *trial) wantInvoices(messages []Message) {
	t.Helper()
	db, err := t.site.openDatabase()
	must(t.T, err)
	defer db.Close()
	for _, m := range messages {
		var n int
		must(t.T, db.QueryRow("SELECT count(*) FROM invoices WHERE id = ?", m.ID).Scan(&n))
		if n != 1 {
			t.Errorf("%s made %d invoices", m.ID, n)
		}
	}
}

// forgetMarks does what `claimbus marks forget` does. It stands for the hours
// in which a mark would pass the messages that have left their queue.
func (t *trial) forgetMarks() {
	store, err := blobstore.Open(t.Context(), t.site.store())
	must(t.T, err)
	defer store.Close()
	records := ledger.New(store, nil)
	marks, err := records.Marks(t.Context(), "")
	must(t.T, err)
	for _, mark := range marks {
		must(t.T, records.ForgetMark(t.Context(), mark.Destination, mark.Holder))
	}
}

func messages(to string, route Route, fate Fate, forms ...Form) (made []Message) {
	for _, form := range forms {
		made = append(made, Message{ID: fmt.Sprint(to, "-", route, "-", form, "-", fate), To: to, Route: route, Form: form, Fate: fate})
	}
	return made
}

func ids(messages []Message) (ids []string) {
	for _, m := range messages {
		ids = append(ids, m.ID)
	}
	return ids
}
