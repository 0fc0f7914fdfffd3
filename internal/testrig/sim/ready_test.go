package sim

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

// A wrong Ready loses a blob only after hours of bad luck, which few seeds have.
// So each gets a script that brings it about, and that the right ones must pass.
func TestEachNaiveReadyIsCaught(t *testing.T) {
	for naive, c := range map[counting]struct {
		stuck int // handlers that hang, ahead of some large messages
		delay time.Duration
		want  []string
	}{
		byLag:          {stuck: 30, want: []string{neededBlobDeleted}},
		withoutRetries: {stuck: 30, delay: time.Minute, want: []string{neededBlobDeleted}},
		byPosition:     {stuck: 1, want: []string{neededBlobDeleted, falseDeadLetter}},
	} {
		t.Run(string(naive), func(t *testing.T) {
			violations := hangAndCrash(t, naive, c.stuck, c.delay)
			for _, kind := range c.want {
				if !slices.ContainsFunc(violations, func(v string) bool { return strings.HasPrefix(v, kind) }) {
					t.Errorf("the oracle did not find that %s, only %q", kind, violations)
				}
			}
			for _, right := range []counting{aboveCommits, lessInHand} {
				if violations := hangAndCrash(t, right, c.stuck, c.delay); len(violations) > 0 {
					t.Errorf("counting %s: %s", right, violations[0])
				}
			}
		})
	}
}

// hangAndCrash has one instance hang for eight hours, while janitors run. Then it
// crashes, and others take over. Nothing else goes wrong.
func hangAndCrash(t *testing.T, counting counting, hanging int, delay time.Duration) (violations []string) {
	synctest.Test(t, func(t *testing.T) {
		ctx, w := t.Context(), newWorld(1, variant{counting: counting})
		w.broker.proof = byEmptiness
		w.calm.Store(true)
		w.declare(ctx)
		w.dependencyDown.open(8 * time.Hour)
		w.withBus(ctx, func(ctx context.Context, p *process, b *bus.Bus) {
			send := func(count int, temper temper, size int) {
				for range count {
					id, err := b.Send(ctx, "work", newParcel(temper, 0, size), bus.WithDelay(delay))
					if err != nil {
						t.Fatal(err)
					}
					w.oracle.accepted(transport.Address{Name: "work"}, id)
				}
			}
			send(hanging, stuck, 20)
			send(10, easy, 3000)

			var serving sync.WaitGroup
			serving.Go(func() { p.serve(ctx, b, "work") })
			w.stage(ctx, nil, time.Hour, sleep(w.dependencyDown.left()-time.Minute))
			p.kill()
			serving.Wait()
		})
		w.stage(ctx, queues, time.Hour, func() {
			w.awaitEmptyQueues()
			w.awaitMarks(ctx)
		})
		w.finish(ctx)
		violations = w.oracle.violations
		time.Sleep(day) // for the goroutines of the crashed process
	})
	return violations
}
