package bench

import (
	"fmt"
	"testing"
	"time"
)

// Many short turns cancel the machine's slow spells better than a few long ones.
const (
	driverBudget  = 300 * time.Millisecond
	turnsPerRound = 3
)

// trial does a count of work, and returns what each of its steps took.
type trial func(count int) []cost

// alternate sizes the count by the first trial, warms the others up, and then
// has them take turns. The figures are by trial, then by step.
func alternate(count, most int, trials ...trial) [][]series {
	count, _ = fill(driverBudget, count, func(count int) time.Duration { return total(trials[0](count)).wall })
	count = min(count, most)
	for _, run := range trials[1:] {
		run(max(count/4, 1))
	}
	results := make([][]series, len(trials))
	for round := range *rounds * turnsPerRound {
		for turn := range trials {
			// Backwards every other time, as each pays for what the last left unwritten.
			i := (round/2 + turn) % len(trials)
			if round%2 == 1 {
				i = len(trials) - 1 - i
			}
			steps := trials[i](count)
			if results[i] == nil {
				results[i] = make([]series, len(steps))
			}
			for step, c := range steps {
				results[i][step].add(count, c)
			}
		}
	}
	return results
}

func total(steps []cost) (sum cost) {
	for _, c := range steps {
		sum = cost{sum.wall + c.wall, sum.cpu + c.cpu}
	}
	return sum
}

func newDriverSheet(title string) *sheet {
	return newSheet(title, "Driver", "Work", "Bare, a second", "claimbus, a second", "Share of bare, %", "Client CPU, µs each: bare", "claimbus")
}

func (s *sheet) addShare(driver, work string, bare, ours series) {
	share := ratios(ours.rate, bare.rate)
	for i := range share {
		share[i] *= 100
	}
	s.add(driver, work, figure(bare.rate.median()), figure(ours.rate.median()), share.String(), figure(bare.cpu.median()), figure(ours.cpu.median()))
}

// BenchmarkDrivers sets each driver beside its bare client, which does the same
// durable work. [BenchmarkPeers] does that for RabbitMQ.
func BenchmarkDrivers(b *testing.B) {
	f := newFleet(b)
	b.Run("transports", func(b *testing.B) {
		results := newDriverSheet("Transports, with messages of 1 KiB")
		defer results.print()
		for _, peer := range bareQueues {
			b.Run(peer.name, func(b *testing.B) { compareTransport(b, f, peer, results) })
		}
	})
	b.Run("SQS-calls", func(b *testing.B) { countSQSCalls(b, f) })
	b.Run("stores", func(b *testing.B) {
		results := newDriverSheet("Stores, with blobs that do not compress")
		defer results.print()
		for _, peer := range bareStores {
			b.Run(peer.name, func(b *testing.B) {
				f := f
				if peer.loads[0] == distantLoad {
					f = f.withDistantAzurite(b)
				}
				bare, ours := peer.open(b, f), driverStore(f.store(b, peer.name))
				for _, load := range peer.loads {
					data := noise(0, load.size)
					figures := alternate(load.goroutines, load.most, bare.trial(data, load.goroutines), ours.trial(data, load.goroutines))
					for step, verb := range []string{"put", "get"} {
						results.addShare(peer.name, fmt.Sprint(verb, " ", load.name), figures[0][step], figures[1][step])
					}
				}
			})
		}
	})
}
