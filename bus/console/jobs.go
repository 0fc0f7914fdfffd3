package console

import (
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/console/internal/index"
)

const (
	// The oldest jobs that are not running are forgotten, past this many jobs or letters.
	maxJobs       = 50
	maxJobLetters = index.MaxLetters
	// confirmWithin is how long a plan can be confirmed.
	confirmWithin = 15 * time.Minute
)

// jobList is this process's recent jobs, the oldest first.
type jobList struct {
	mu  sync.Mutex
	all []*job
}

func (l *jobList) add(added *job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	jobs, letters := len(l.all)+1, added.Count()
	for _, j := range l.all {
		letters += j.Count()
	}
	var kept []*job
	for _, j := range l.all {
		if (jobs > maxJobs || letters > maxJobLetters) && !j.current().Running() {
			jobs--
			letters -= j.Count()
		} else {
			kept = append(kept, j)
		}
	}
	l.all = append(kept, added)
}

func (l *jobList) find(id string) (*job, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range l.all {
		if j.ID == id {
			return j, nil
		}
	}
	return nil, &refusal{http.StatusNotFound, "This console does not know that action",
		"It keeps only its recent ones, until it restarts. The record of actions has all that were run."}
}

// started returns the jobs that were confirmed, the newest first.
func (l *jobList) started() (pages []jobPage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range slices.Backward(l.all) {
		if o := j.current(); !o.Started.IsZero() {
			pages = append(pages, jobPage{Job: j, outcome: o})
		}
	}
	return pages
}

// offer asks the user to confirm a plan.
func (c *Console) offer(r *request, p *plan) error {
	j := &job{plan: p, ID: rand.Text(), By: r.user.Name, proposed: time.Now()}
	c.jobs.add(j)
	return r.redirect("job?id=" + j.ID)
}

// startJob starts a job once, however often the button is pressed.
func (c *Console) startJob(r *request) error {
	j, err := c.jobs.find(r.PostForm.Get("id"))
	if err != nil {
		return err
	}
	if j.By != r.user.Name {
		return &refusal{http.StatusForbidden, "This is somebody else's to confirm", "Select the letters yourself. Nothing was changed."}
	}
	if err := c.startOnce(j); err != nil {
		return err
	}
	return r.redirect("job?id=" + j.ID)
}

func (c *Console) startOnce(j *job) error {
	c.jobs.mu.Lock()
	defer c.jobs.mu.Unlock()
	if !j.current().Started.IsZero() {
		return nil
	}
	if time.Since(j.proposed) > confirmWithin {
		return &refusal{http.StatusConflict, "This confirmation is too old", "Select the letters again, to see how they stand now. Nothing was changed."}
	}
	for _, other := range c.jobs.all {
		// Two replays at once would send a message twice.
		if other.current().Running() && j.overlaps(other) {
			return &refusal{http.StatusConflict, "Another action has some of these letters", other.By + " started it. Wait for it, or stop it under Actions. Nothing was changed."}
		}
	}
	c.start(j)
	return nil
}

func (c *Console) stopJob(r *request) error {
	j, err := c.jobs.find(r.PostForm.Get("id"))
	if err != nil {
		return err
	}
	j.stopFor(r.user.Name)
	return r.redirect("job?id=" + j.ID)
}

type jobPage struct {
	Job *job
	outcome
	BrokerError string
	// Checked is when the dead letters were last looked through for those that died again.
	Checked time.Time
}

// Untouched is how many letters it has not come to, or found to be gone.
func (p jobPage) Untouched() int { return p.Job.Count() - p.Tried() }

func (c *Console) showJob(r *request) error {
	j, err := c.jobs.find(r.Form.Get("id"))
	if err != nil {
		return err
	}
	if j.Change != nil && !r.user.CanSeePayloads {
		return errNoPayloads
	}
	p := jobPage{Job: j, outcome: j.current()}
	if queues := c.monitor.Overview().Queues; queues != nil && j.Verb.Sends {
		p.BrokerError = queues.BrokerError
	}
	if p.Started.IsZero() {
		return r.render("confirm", frame{Title: "Confirm", Section: "letters"}, p)
	}
	if j.Verb.Sends {
		letters, progress := r.freshLetters(c.dead)
		j.noteDeaths(letters)
		p.outcome = j.current()
		p.Checked = progress.Updated
	}
	f := frame{Title: j.Verb.Do, Section: "actions"}
	if p.Running() || j.Verb.Sends {
		f.Poll = pollEvery(p.Running() || time.Since(p.Finished) < whileIdle)
	}
	return r.render("job", f, p)
}
