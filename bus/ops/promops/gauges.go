package promops

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/claimbus/claimbus/bus/ops"
)

var gauges []*prometheus.Desc

func gauge(name, help string, labels ...string) *prometheus.Desc {
	g := prometheus.NewDesc("claimbus_"+name, help, labels, nil)
	gauges = append(gauges, g)
	return g
}

var (
	lastRead    = gauge("last_read_timestamp_seconds", "When the status, the queues or the usage was last read.", "part")
	storeErrors = gauge("store_errors", "Reads of the store that failed, the last time that the status was read.")
	brokerUp    = gauge("broker_up", "Whether the broker answered.")

	janitorLastRun      = gauge("janitor_last_run_timestamp_seconds", "When the last sweep ended.")
	janitorDuration     = gauge("janitor_duration_seconds", "How long the last sweep took.")
	janitorErrors       = gauge("janitor_errors", "The last sweep's errors.")
	janitorDeletedBytes = gauge("janitor_deleted_bytes", "The size of the blobs that the last sweep deleted.")

	storedBlobs = gauge("stored_blobs", "Blobs in the store.", "destination")
	storedBytes = gauge("stored_bytes", "The size of the blobs in the store.", "destination")
	heldBlobs   = gauge("held_blobs", "Blobs that are past their retention and still needed.")
	heldBytes   = gauge("held_bytes", "The size of the blobs that are past their retention and still needed.")
	holderBytes = gauge("holder_bytes", "Held bytes by who needs them. A blob counts for each that does.", "destination", "reason", "mark")

	deadLetters      = gauge("dead_letters", "Dead letters that are not archived.")
	archivedLetters  = gauge("archived_letters", "Letters in the archive.")
	oldestDeadLetter = gauge("oldest_dead_letter_timestamp_seconds", "When the oldest dead letter was stored.")

	queueWaiting   = gauge("queue_waiting_messages", "Messages that are due.", "queue")
	queueDelayed   = gauge("queue_delayed_messages", "Messages that are not due yet, retries included.", "queue")
	queueInFlight  = gauge("queue_in_flight_messages", "Messages that were delivered and are not settled.", "queue")
	queueAge       = gauge("queue_oldest_message_age_seconds", "How long the oldest message had been due, when the queue was read.", "queue")
	queueDead      = gauge("queue_dead_letters", "Dead letters of the queue's endpoint.", "queue")
	queueInstances = gauge("queue_instances", "Instances of the endpoint with a recent sign of life.", "queue")
	queueLastSeen  = gauge("queue_last_seen_timestamp_seconds", "The endpoint's last sign of life.", "queue")
	queueState     = gauge("queue_state", "1 for the state of the queue's endpoint.", "queue", "state")

	outboxWaiting  = gauge("outbox_waiting_messages", "Messages in the outbox, at its relay's last sign of life.", "outbox")
	outboxAge      = gauge("outbox_oldest_message_age_seconds", "How long the oldest had waited by then.", "outbox")
	outboxLastSeen = gauge("outbox_last_seen_timestamp_seconds", "The relay's last sign of life.", "outbox")
	outboxState    = gauge("outbox_state", "1 for the state of the outbox's relay.", "outbox", "state")
)

// scrape takes the values of one collection.
type scrape chan<- prometheus.Metric

func (s scrape) set(g *prometheus.Desc, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\uFFFD")
	}
	s <- prometheus.MustNewConstMetric(g, prometheus.GaugeValue, value, labels...)
}

func (s scrape) count(g *prometheus.Desc, n ops.Count, labels ...string) {
	if n.Known() {
		s.set(g, float64(n), labels...)
	}
}

func (s scrape) time(g *prometheus.Desc, t time.Time, labels ...string) {
	if !t.IsZero() {
		s.set(g, float64(t.Unix()), labels...)
	}
}

// age is zero for an empty queue, so that a graph has no gaps.
func (s scrape) age(g *prometheus.Desc, waiting ops.Count, oldest, at time.Time, labels ...string) {
	if waiting == 0 {
		s.set(g, 0, labels...)
	} else if !oldest.IsZero() {
		s.set(g, max(at.Sub(oldest).Seconds(), 0), labels...)
	}
}

func (s scrape) status(status *ops.Status) {
	s.time(lastRead, status.Time, "status")
	s.set(storeErrors, float64(len(status.Errors)))
	for g, n := range map[*prometheus.Desc]int64{
		heldBlobs: status.Held.Count, heldBytes: status.Held.Bytes,
		deadLetters: status.DeadLetters.Count, archivedLetters: status.ArchivedLetters.Count,
	} {
		if n > 0 || len(status.Errors) == 0 { // a store that is down is not empty
			s.set(g, float64(n))
		}
	}
	s.time(oldestDeadLetter, status.OldestDeadLetter)
	for _, h := range status.Holders {
		s.set(holderBytes, float64(h.Held.Bytes), string(h.Destination), string(h.Reason), string(h.Mark))
	}
	if last := status.LastSweep; last != nil {
		s.time(janitorLastRun, last.Finished)
		s.set(janitorDuration, last.Finished.Sub(last.Started).Seconds())
		s.set(janitorErrors, float64(last.Errors))
		s.set(janitorDeletedBytes, float64(last.DeletedBytes))
	}
}

func (s scrape) queues(all *ops.Queues) {
	s.time(lastRead, all.Time, "queues")
	if all.BrokerError != "" {
		s.set(brokerUp, 0)
	} else if all.HasBroker {
		s.set(brokerUp, 1)
	}
	for _, q := range all.Queues {
		if q.Foreign { // it may be other software's, which must raise no alert here
			continue
		}
		s.count(queueWaiting, q.Waiting, q.Name)
		s.count(queueDelayed, q.Delayed, q.Name)
		s.count(queueInFlight, q.InFlight, q.Name)
		s.age(queueAge, q.Waiting, q.Oldest, all.Time, q.Name)
		s.set(queueDead, float64(q.Dead), q.Name)
		s.set(queueInstances, float64(len(q.Instances)), q.Name)
		s.time(queueLastSeen, q.LastSeen, q.Name)
		s.set(queueState, 1, q.Name, string(q.State))
	}
	for _, o := range all.Outboxes {
		s.count(outboxWaiting, o.Waiting, o.Holder)
		s.age(outboxAge, o.Waiting, o.Oldest, o.LastSeen, o.Holder)
		s.time(outboxLastSeen, o.LastSeen, o.Holder)
		s.set(outboxState, 1, o.Holder, string(o.State))
	}
}

func (s scrape) usage(u *ops.Usage) {
	s.time(lastRead, u.Time, "usage")
	for _, d := range u.Destinations {
		s.set(storedBlobs, float64(d.Blobs.Count), string(d.Destination))
		s.set(storedBytes, float64(d.Blobs.Bytes), string(d.Destination))
	}
}
