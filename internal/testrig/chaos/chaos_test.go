//go:build unix

package chaos

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var (
	messages = flag.Int("messages", 4000, "how many messages TestFaults sends on each rig")
	faults   = flag.Int("faults", 0, "how many faults TestFaults causes on each rig; 0 means each kind once")
	full     = flag.Bool("full", false, "run every rig at its own full size, in place of -messages and -faults")
	seed     = flag.Uint64("seed", 1, "chooses the messages and the faults")
	soak     = flag.Duration("soak", 0, "how long TestSoak runs")
	logs     = flag.String("logs", "", "a folder in which to keep the clients' journals and output")
)

func TestFaults(t *testing.T) {
	onEachRig(t, 3, func(t *testing.T, kind rigKind, rig *rig) {
		total, count := *messages, *faults
		if *full {
			total, count = kind.full.messages, kind.full.faults
		}
		if count == 0 {
			count = len(rig.faults)
		}
		dice, started := rand.New(rand.NewPCG(*seed, 0)), time.Now()
		r := newRound(t, rig, settings{Seed: *seed}, 5*time.Millisecond)

		// Each bout has its share of the messages. It strikes while the first
		// half is under way, and the second half meets the fault.
		bouts, caused := schedule(dice, rig.faults, count), map[string]int{}
		for i, bout := range bouts {
			share := func(part float64) int { return int((float64(i) + part) * float64(total) / float64(len(bouts))) }
			r.release(share(0.5))
			r.awaitAccepted(share(0.1 + 0.2*dice.Float64()))
			var heals []func()
			length := faultLength(dice)
			for _, f := range bout {
				t.Logf("%4.0fs, %d accepted: %s for %v", time.Since(started).Seconds(), r.count(accepted), f.name, length)
				heals = append(heals, f.strike(r, dice))
				caused[f.name]++
			}
			r.release(share(1))
			time.Sleep(length)
			for _, heal := range heals {
				heal()
			}
		}
		r.finish(total)
		t.Logf("seed %d, %d faults in %v: %v", *seed, count, time.Since(started).Round(time.Second), caused)
	})
}

// schedule deals faults from shuffled decks, so that every kind has its turn.
// Some strike in pairs.
func schedule(dice *rand.Rand, kinds []fault, count int) (bouts [][]fault) {
	var deck []int
	for range count {
		if len(deck) == 0 {
			deck = dice.Perm(len(kinds))
		}
		f, last := kinds[deck[0]], len(bouts)-1
		deck = deck[1:]
		if dice.IntN(3) == 0 && last >= 0 && len(bouts[last]) == 1 && f.canJoin(bouts[last][0]) {
			bouts[last] = append(bouts[last], f)
		} else {
			bouts = append(bouts, []fault{f})
		}
	}
	return bouts
}

// faultLength is sometimes more than the rigs' heartbeats and leases allow.
func faultLength(dice *rand.Rand) time.Duration {
	if dice.IntN(10) == 0 {
		return 7 * time.Second
	}
	return time.Duration(100+dice.IntN(1100)) * time.Millisecond
}

func TestPlantedLossAndCorruptionAreCaught(t *testing.T) {
	const total = 300
	var victims []string
	for number := range uint64(total) {
		p := planOf(*seed, number)
		if parts, _ := p.parcels(""); p.kind == command && p.queue == "" && p.fate == succeeds && p.haste == 0 && !p.abandoned && parts[0].(parcel).Bytes != nil {
			victims = append(victims, job{number: number}.id())
		}
	}
	r := newRound(t, sqliteAndFolder(t, 1), settings{Seed: *seed, Lose: victims[0], Alter: victims[1]}, 5*time.Millisecond)
	got := r.drain(total, 1)
	want := findings{lost: {victims[0] + " at orders"}, altered: {victims[1] + " at orders"}}
	if !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("found %q, want %q", got, want)
	}
}
