package delivery

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// run lets a message through a guard in the background, for a handler of some length.
func run(t *testing.T, g *CrashGuard, crashes int, handler time.Duration) (startedAfter func() time.Duration) {
	asked := time.Now()
	var waited atomic.Int64
	waited.Store(-1)
	go func() {
		leave, err := g.Enter(t.Context(), crashes)
		if err != nil {
			t.Error(err)
			return
		}
		waited.Store(int64(time.Since(asked)))
		time.Sleep(handler)
		leave()
	}()
	synctest.Wait()
	return func() time.Duration { return time.Duration(waited.Load()) }
}

func TestWhoWaitsForWhom(t *testing.T) {
	const ordinary, suspect, lastChance = 0, 1, 4
	for name, c := range map[string]struct {
		first, second int
		sameEndpoint  bool
		wait          time.Duration
	}{
		"ordinary beside a suspect":                  {suspect, ordinary, true, 0},
		"a suspect beside an ordinary message":       {ordinary, suspect, true, 0},
		"suspects start in turn":                     {suspect, suspect, true, headStart},
		"also across endpoints":                      {lastChance, lastChance, false, headStart},
		"a last chance runs alone":                   {lastChance, ordinary, true, time.Hour},
		"but only in its endpoint":                   {lastChance, ordinary, false, 0},
		"a last chance waits for other suspects":     {suspect, lastChance, true, time.Hour},
		"and only a little for an ordinary message":  {ordinary, lastChance, true, handlerWait},
		"one that is to be parked waits for no turn": {suspect, 5, true, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			turn := NewTurn()
			one, other := NewCrashGuard(5, turn), NewCrashGuard(5, turn)
			if c.sameEndpoint {
				other = one
			}
			run(t, one, c.first, time.Hour)
			waited := run(t, other, c.second, 0)
			time.Sleep(2 * time.Hour)
			if waited() != c.wait {
				t.Errorf("%s: waited %v, want %v", name, waited(), c.wait)
			}
		})
	}
}

func TestManySuspectsDelayAnotherEndpointsByOneHeadStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turn := NewTurn()
		crowded := NewCrashGuard(5, turn)
		for range 8 {
			run(t, crowded, 1, time.Hour)
		}
		waited := run(t, NewCrashGuard(5, turn), 1, 0)
		time.Sleep(2 * time.Hour)
		if waited() != headStart {
			t.Errorf("waited %v", waited())
		}
	})
}

func TestWhichDeliveriesCountACrash(t *testing.T) {
	for _, c := range []struct{ limit, deliveries, stored, want int }{
		{limit: 5, deliveries: 1},
		{limit: 5, deliveries: 2},
		{limit: 5, deliveries: 3, want: 2},
		{limit: 5, deliveries: 4, stored: 2, want: 3},
		{limit: 5, deliveries: 0, want: 1}, // the queue keeps no count
		{limit: 2, deliveries: 2, want: 1},
	} {
		g, got := NewCrashGuard(c.limit, NewTurn()), 0
		d := &transport.Delivery{Deliveries: c.deliveries, Redelivered: c.deliveries != 1}
		if g.Watches(d) {
			got = g.Presumed(d, c.stored)
		}
		if got != c.want {
			t.Errorf("%+v: counted %d", c, got)
		}
	}
}
