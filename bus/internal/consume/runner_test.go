package consume

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

// rig runs jobs on a queue in memory.
type rig struct {
	broker              *memqueue.Transport
	admitted, ran, done atomic.Int64
	stop                func()
}

type job struct {
	rig   *rig
	lease *Lease
	work  func(*Lease)
}

func (job) Urgent() bool { return false }

func (job) Postpone(time.Duration) {}

func (j job) Run() {
	j.rig.ran.Add(1)
	j.work(j.lease)
}

func (j job) Done() { j.rig.done.Add(1) }

func start(t *testing.T, queue memqueue.Config, messages int, work func(*Lease)) *rig {
	r := &rig{broker: memqueue.New(queue)}
	if err := r.broker.Declare(t.Context(), "work", nil); err != nil {
		t.Fatal(err)
	}
	r.broker.Send(t.Context(), transport.Address{Name: "work"}, make([]transport.Outgoing, messages), make([]error, messages))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		ended <- Run(ctx, Config{
			Transport: r.broker, Queue: "work", Concurrency: 2, MaxPrefetch: 64, ShutdownTimeout: time.Minute,
			Logger: slog.New(slog.DiscardHandler), Switch: new(Switch),
			Declare: func(context.Context) error { return nil }, Report: func(error) {},
			Admit: func(l *Lease) Job {
				r.admitted.Add(1)
				return job{r, l, work}
			},
		})
	}()
	r.stop = func() {
		cancel()
		if err := <-ended; err != nil || r.done.Load() != r.admitted.Load() {
			t.Errorf("%v, with %d of %d jobs done", err, r.done.Load(), r.admitted.Load())
		}
	}
	synctest.Wait()
	return r
}

func (r *rig) wantReady(t *testing.T, want int) {
	t.Helper()
	if ready, err := r.broker.Ready(t.Context(), "work"); ready != want || err != nil {
		t.Errorf("%d are ready, want %d (%v)", ready, want, err)
	}
}

func TestALongJobKeepsItsLeaseAndOnlyItsFirstSettlementCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, memqueue.Config{Lease: time.Second}, 3, func(l *Lease) {
			time.Sleep(time.Hour)
			l.Ack()
			l.Release()
		})
		time.Sleep(3 * time.Hour)
		r.stop()
		r.wantReady(t, 0)
		if r.admitted.Load() != 3 {
			t.Errorf("%d deliveries", r.admitted.Load())
		}
	})
}

func TestShutdownHandsBackWaitingJobsAndThenCancelsRunningOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, memqueue.Config{}, 10, func(l *Lease) {
			<-l.Context().Done()
			if cause := context.Cause(l.Context()); !errors.Is(cause, ErrShutdown) {
				t.Error(cause)
			}
			l.Release()
		})
		r.wantReady(t, 6)
		time.AfterFunc(time.Second, func() { r.wantReady(t, 8) })
		began := time.Now()
		r.stop()
		r.wantReady(t, 10)
		if time.Since(began) != time.Minute || r.ran.Load() != 2 {
			t.Errorf("%d jobs ran, and stopping took %v", r.ran.Load(), time.Since(began))
		}
	})
}

func TestLeasesThatAreSetAsideMakeRoomUpToMaxPrefetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, memqueue.Config{}, 100, (*Lease).SetAside)
		r.wantReady(t, 100-64)
		r.stop()
		r.wantReady(t, 100)
	})
}
