package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/bus/ops/promops"
)

// metrics are those of the last sweep, and with a monitor, of the whole system.
type metrics struct {
	registry *prometheus.Registry
	deleted  *prometheus.GaugeVec
	swept    atomic.Pointer[ops.Status]
	monitor  *ops.Monitor // nil without --listen
}

func newMetrics(monitor *ops.Monitor) *metrics {
	m := &metrics{registry: prometheus.NewRegistry(), monitor: monitor}
	m.deleted = prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "claimbus_janitor_deleted_objects", Help: "What the last sweep deleted.",
	}, []string{"kind"})
	m.registry.MustRegister(m.deleted, promops.NewCollector(m))
	return m
}

// Overview prefers this process's last sweep to the store's record of it, which
// lacks the errors of the rules, and which a failed sweep may not have written.
func (m *metrics) Overview() (o ops.Overview) {
	if m.monitor != nil {
		o = m.monitor.Overview()
	}
	swept := m.swept.Load()
	switch {
	case swept == nil:
	case o.Status == nil || o.Status.Time.Before(swept.Time):
		o.Status = swept
	case o.Status.LastSweep == nil || !o.Status.LastSweep.Started.After(swept.LastSweep.Started):
		status := *o.Status
		status.LastSweep = swept.LastSweep
		o.Status = &status
	}
	return o
}

func (m *metrics) record(o outcome, status ops.Status) {
	for _, d := range o.deletions() {
		m.deleted.WithLabelValues(strings.ReplaceAll(d.noun, " ", "_")).Set(float64(d.Count))
	}
	m.swept.Store(&status)
}

// write replaces a file, so that a collector never reads half of it.
func (m *metrics) write(path string) error {
	if err := prometheus.WriteToTextfile(path, m.registry); err != nil {
		return fmt.Errorf("--prometheus: %w", err)
	}
	return nil
}

// serve runs the monitor and the server until stop is called. If the server
// fails, so does the returned context.
func (m *metrics) serve(ctx context.Context, listener net.Listener) (_ context.Context, stop func()) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}))
	// It says that the process lives. A restart would mend no store and no broker.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 5 * time.Minute}

	ctx, cancel := context.WithCancelCause(ctx)
	var running sync.WaitGroup
	running.Go(func() { m.monitor.Run(ctx) })
	running.Go(func() { cancel(fmt.Errorf("--listen: %w", server.Serve(listener))) })
	return ctx, func() {
		cancel(nil)
		_ = server.Close()
		running.Wait()
	}
}
