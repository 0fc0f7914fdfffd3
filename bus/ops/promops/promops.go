// Package promops shows what an [ops.Monitor] has read as Prometheus metrics. It is
// a package of its own so that other programs link no Prometheus code.
//
// A scrape makes no call to the store or the broker. All metrics are gauges, and one
// whose value is not known is absent, never zero.
package promops

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/claimbus/claimbus/bus/ops"
)

// Source gives the latest overview at once. An [*ops.Monitor] is one.
type Source interface {
	Overview() ops.Overview
}

// NewCollector returns a collector to register with a program's own registry.
func NewCollector(source Source) prometheus.Collector { return collector{source} }

// Handler serves the metrics, from a registry of its own.
func Handler(source Source) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(NewCollector(source))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

type collector struct{ source Source }

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, g := range gauges {
		out <- g
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	o, s := c.source.Overview(), scrape(out)
	if o.Status != nil {
		s.status(o.Status)
	}
	if o.Queues != nil {
		s.queues(o.Queues)
	}
	if o.Usage != nil && o.Usage.Listed() {
		s.usage(o.Usage)
	}
}
