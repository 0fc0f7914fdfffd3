package console

import (
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/console/internal/index"
	"github.com/claimbus/claimbus/bus/ops"
)

const (
	chartSpan = 7 * 24 * time.Hour
	// The overview has room for so many. Other pages have them all.
	overviewCauses, overviewQueues = 5, 8
)

// systemPage is the monitor's latest reading, for the overview, queues and storage.
type systemPage struct {
	ops.Overview
	Problems []problem
	Alerts   int
	// Waiting is the messages on the queues that can tell, or unknown if none can.
	Waiting   ops.Count
	QueueRows []ops.Queue
	Running   []jobPage
	Causes    []*index.Group
	Filter    filter
	Charts    charts
}

type problem struct {
	ops.Problem
	Tone, Link string
}

type charts struct{ Letters, Stored, Held chart }

// Read reports whether everything that can raise a problem has been read.
func (p systemPage) Read() bool { return p.Status != nil && p.Queues != nil }

func (p systemPage) poll() time.Duration {
	return pollEvery(!p.Read() || p.Usage == nil || !p.Usage.Complete || len(p.Running) > 0)
}

// readSystem keeps the problems about the topics, or with none, all of them.
func (c *Console) readSystem(topics ...ops.Topic) systemPage {
	p := systemPage{Overview: c.monitor.Overview(), Waiting: ops.Unknown}
	for _, found := range p.Overview.Problems {
		if topics != nil && !slices.Contains(topics, found.Topic) {
			continue
		}
		shown := problem{Problem: found, Tone: "warn"}
		if found.Severity == ops.Alert {
			shown.Tone = "bad"
			p.Alerts++
		}
		if strings.Contains(found.Fix, "claimbus dead analyze") { // which the console does itself
			shown.Fix = "open them by cause, fix it, and then replay or archive them"
		}
		if topics == nil {
			shown.Link = pageAbout(found)
		}
		p.Problems = append(p.Problems, shown)
	}
	if p.Queues != nil {
		p.QueueRows = p.Queues.Queues
	}
	for _, q := range p.QueueRows {
		if q.Waiting.Known() {
			p.Waiting = max(p.Waiting, 0) + q.Waiting
		}
	}
	return p
}

func pageAbout(p ops.Problem) string {
	switch {
	case p.Topic == ops.AboutLetters && p.Queue != "":
		return link("letters", url.Values{"queue": {p.Queue}, "view": {"causes"}})
	case p.Topic == ops.AboutLetters:
		return "letters"
	case p.Topic == ops.AboutStorage || p.Topic == ops.AboutJanitor:
		return "storage"
	}
	return "queues"
}

// drawCharts ends the history with the latest reading. ready is false until it is read.
func (c *Console) drawCharts(r *request, now ops.Overview) (drawn charts, ready bool) {
	history, _ := c.history.get(c, r, "", func(ctx context.Context, _ func([]ops.Point)) ([]ops.Point, error) {
		return c.system.History(ctx, time.Now().Add(-chartSpan))
	})
	var letters, stored, held []reading
	for _, point := range history.Value {
		letters = append(letters, reading{point.Time, point.DeadLetters})
		held = append(held, reading{point.Time, point.HeldBytes})
		if point.StoredBytes != nil {
			stored = append(stored, reading{point.Time, *point.StoredBytes})
		}
	}
	if now.Status != nil {
		letters = append(letters, reading{time.Now(), now.Status.DeadLetters.Count})
		held = append(held, reading{time.Now(), now.Status.Held.Bytes})
	}
	if now.Usage != nil && now.Usage.Complete {
		stored = append(stored, reading{time.Now(), now.Usage.Blobs.Bytes})
	}
	return charts{
		Letters: drawChart("Dead letters over time", "bad", inLetters, letters),
		Stored:  drawChart("Bytes stored over time", "info", inBytes, stored),
		Held:    drawChart("Bytes held past retention", "warn", inBytes, held),
	}, history.Done
}

func (c *Console) showOverview(r *request) error {
	c.dead.Refresh()
	p := c.readSystem()
	var chartsReady bool
	p.Charts, chartsReady = c.drawCharts(r, p.Overview)
	letters, progress := c.dead.Letters()
	causes := index.Search(letters, index.Query{}).Groups
	p.Causes = causes[:min(len(causes), overviewCauses)]
	p.QueueRows = worstQueues(p.QueueRows, p.Problems)
	p.Running = slices.DeleteFunc(c.jobs.started(), func(j jobPage) bool { return !j.Running() })
	poll := min(p.poll(), pollEvery(!chartsReady || !progress.Complete()))
	return r.render("overview", frame{Title: "Overview", Section: "overview", Poll: poll}, p)
}

// worstQueues puts those with a problem first.
func worstQueues(queues []ops.Queue, problems []problem) []ops.Queue {
	var troubled, fine []ops.Queue
	for _, q := range queues {
		if slices.ContainsFunc(problems, func(p problem) bool { return p.Queue == q.Name }) {
			troubled = append(troubled, q)
		} else {
			fine = append(fine, q)
		}
	}
	return append(troubled, fine...)[:min(len(queues), overviewQueues)]
}

func (c *Console) showQueues(r *request) error {
	p := c.readSystem(ops.AboutQueues, ops.AboutBroker)
	return r.render("queues", frame{Title: "Queues", Section: "queues", Poll: pollEvery(p.Queues == nil)}, p)
}

func (c *Console) showStorage(r *request) error {
	p := c.readSystem(ops.AboutStorage, ops.AboutJanitor)
	p.Charts, _ = c.drawCharts(r, p.Overview)
	return r.render("storage", frame{Title: "Storage", Section: "storage", Poll: p.poll()}, p)
}
