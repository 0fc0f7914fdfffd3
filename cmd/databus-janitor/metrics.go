package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/internal/atomicfile"
)

// writeMetrics replaces a file in Prometheus's text format, so that a collector
// never reads half of it.
func writeMetrics(path string, o outcome) error {
	var m metrics
	m.gauge("janitor_last_run_timestamp_seconds", "When the last sweep ended.").set(float64(o.Finished.Unix()))
	m.gauge("janitor_duration_seconds", "How long it took.").set(o.Finished.Sub(o.Started).Seconds())
	m.gauge("janitor_errors", "Its errors.").set(float64(len(o.Errors)))
	m.gauge("janitor_deleted_bytes", "The size of the blobs that it deleted.").set(float64(o.Deleted.Blobs.Bytes))
	m.gauge("janitor_deleted_objects", "What it deleted.")
	for _, d := range o.deletions() {
		m.set(float64(d.Count), label{"kind", strings.ReplaceAll(d.noun, " ", "_")})
	}
	m.gauge("held_blobs", "Blobs that are past their retention and still needed.").set(float64(o.Held.Count))
	m.gauge("held_bytes", "Their size.").set(float64(o.Held.Bytes))
	m.gauge("holder_bytes", "Held bytes by who needs them. A blob counts for each that does.")
	for _, h := range o.Holders {
		m.set(float64(h.Held.Bytes), label{"destination", string(h.Destination)}, label{"reason", string(h.Reason)}, label{"mark", string(h.Mark)})
	}
	m.gauge("dead_letters", "Dead letters that are not archived.").set(float64(o.DeadLetters.Count))
	m.gauge("archived_letters", "Letters in the archive.").set(float64(o.ArchivedLetters.Count))
	if !o.OldestDeadLetter.IsZero() {
		m.gauge("oldest_dead_letter_timestamp_seconds", "When the oldest dead letter was stored.").set(float64(o.OldestDeadLetter.Unix()))
	}

	err := atomicfile.Write(path, 0o644, func(f *os.File) error {
		_, err := m.text.WriteTo(f)
		return err
	})
	if err != nil {
		return fmt.Errorf("--prometheus: %w", err)
	}
	return nil
}

type metrics struct {
	text bytes.Buffer
	name string // of the current gauge
}

type label struct{ name, value string }

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (m *metrics) gauge(name, help string) *metrics {
	m.name = "claimbus_" + name
	fmt.Fprintf(&m.text, "# HELP %s %s\n# TYPE %[1]s gauge\n", m.name, help)
	return m
}

func (m *metrics) set(value float64, labels ...label) {
	var pairs []string
	for _, l := range labels {
		pairs = append(pairs, l.name+`="`+labelEscaper.Replace(l.value)+`"`)
	}
	series := m.name
	if pairs != nil {
		series += "{" + strings.Join(pairs, ",") + "}"
	}
	fmt.Fprintln(&m.text, series, strconv.FormatFloat(value, 'f', -1, 64))
}
