package console

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/console/internal/index"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/internal/ledger"
)

// maxListed is how many of the letters that failed, or died again, a job names.
const maxListed = 20

// job is a plan and, once that is confirmed, its run.
type job struct {
	*plan
	ID, By   string
	proposed time.Time

	mu      sync.Mutex
	outcome outcome
	stop    context.CancelFunc
	// sent has how often each message had been replayed before. One leaves it when
	// it is seen to have died again.
	sent map[message]int
}

type message struct{ queue, id string }

// outcome is what a job has done so far.
type outcome struct {
	Started, Finished time.Time
	StoppedBy         string
	Done, Failed      int
	// Interrupted letters were in hand when it was stopped.
	Interrupted int
	DiedAgain   int
	// Failures and Deaths are the first of Failed and of DiedAgain.
	Failures, Deaths []sample
	Error            string // that ended it early
	Unrecorded       string
}

// Running reports whether the job has started and not finished.
func (o outcome) Running() bool { return !o.Started.IsZero() && o.Finished.IsZero() }

// Tried is how many letters it has come to.
func (o outcome) Tried() int { return o.Done + o.Failed + o.Interrupted }

func (j *job) current() outcome {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.outcome
}

func (j *job) overlaps(other *job) bool {
	return slices.ContainsFunc(j.keys, func(key string) bool {
		_, found := slices.BinarySearch(other.keys, key)
		return found
	})
}

// start runs the job on the server, whatever becomes of the request.
func (c *Console) start(j *job) {
	ctx, stop := context.WithCancel(c.life)
	j.mu.Lock()
	j.outcome.Started = time.Now()
	j.stop = stop
	j.sent = map[message]int{}
	j.mu.Unlock()
	c.inBackground(func(context.Context) {
		defer stop()
		result, err := c.act(ctx, j)
		c.dead.Invalidate()
		c.archive.Invalidate()
		c.actions.forget()
		c.finds.forget()
		c.monitor.Refresh()
		j.finish(result, err)
	})
}

func (c *Console) act(ctx context.Context, j *job) (deadletter.Result, error) {
	options := deadletter.Options{By: j.By, Note: j.note(), Each: func(l deadletter.Letter, err error) {
		if err == nil {
			c.dead.Forget(l.Key)
			c.archive.Forget(l.Key)
		}
		j.count(l, err)
	}}
	box, letters := c.system.Letters(), deadletter.Filter{Keys: j.keys}
	switch j.Verb.Name {
	case "replay":
		return box.Replay(ctx, c.system.Bus(), letters, options)
	case "edit":
		return box.Edit(ctx, c.system.Bus(), j.keys[0], j.Change.edit, options)
	case "archive":
		return box.Archive(ctx, letters, 0, options)
	default:
		return box.Discard(ctx, letters, options)
	}
}

func (j *job) count(l deadletter.Letter, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	o := &j.outcome
	switch {
	case err == nil:
		o.Done++
		if j.Verb.Sends {
			j.sent[message{l.Queue, l.ID}] = l.Replays
		}
	case errors.Is(err, context.Canceled):
		o.Interrupted++
	default:
		o.Failed++
		if len(o.Failures) < maxListed {
			failure := sampleOf(l)
			failure.Error = sentence(err)
			o.Failures = append(o.Failures, failure)
		}
	}
}

func (j *job) finish(result deadletter.Result, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.outcome.Finished = time.Now()
	j.outcome.Unrecorded = result.Unrecorded
	if err != nil && !errors.Is(err, context.Canceled) {
		j.outcome.Error = sentence(err)
	}
}

func (j *job) stopFor(user string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.outcome.Running() && j.outcome.StoppedBy == "" {
		j.outcome.StoppedBy = user
		j.stop()
	}
}

// noteDeaths looks for the messages that the job sent among the dead letters.
func (j *job) noteDeaths(letters []*index.Letter) {
	j.mu.Lock()
	defer j.mu.Unlock()
	o := &j.outcome
	for _, l := range letters {
		if !l.ReadAfter(o.Started) {
			continue
		}
		m := message{l.Endpoint, l.ID}
		replays, wasSent := j.sent[m]
		if !wasSent {
			continue
		}
		if key, _ := ledger.ParseLetterKey(l.Key); key.Generation > replays {
			delete(j.sent, m)
			o.DiedAgain++
			if len(o.Deaths) < maxListed {
				o.Deaths = append(o.Deaths, sampleOfIndexed(l))
			}
		}
	}
}
