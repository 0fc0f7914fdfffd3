//go:build unix

package chaos

import (
	"database/sql"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// fault is something that goes wrong for a while.
type fault struct {
	name string
	// target keeps faults apart that would undo each other. It is alone for one
	// that must have the rig to itself.
	target string
	strike func(r *round, dice *rand.Rand) (heal func())
}

const alone = "everything"

func (f fault) canJoin(other fault) bool {
	return f.target != other.target && f.target != alone && other.target != alone
}

// together strikes several faults at the same moment.
func together(name string, faults ...fault) fault {
	return fault{name, alone, func(r *round, dice *rand.Rand) func() {
		var heals []func()
		for _, f := range faults {
			heals = append(heals, f.strike(r, dice))
		}
		return func() {
			for _, heal := range heals {
				heal()
			}
		}
	}}
}

func pick[T any](dice *rand.Rand, from []T) T { return from[dice.IntN(len(from))] }

var clientFaults = []fault{
	killing(producer), killing(consumer), killing(sweeper), freezing(producer), freezing(consumer),
	{"redeploy a consumer", string(consumer), func(r *round, dice *rand.Rand) func() {
		old := pick(dice, r.running(consumer))
		r.stop(old)
		return func() { r.start(consumer) }
	}},
}

func killing(role role) fault {
	return fault{"kill a " + string(role), string(role), func(r *round, dice *rand.Rand) func() {
		r.kill(pick(dice, r.running(role)))
		return func() { r.start(role) }
	}}
}

func freezing(role role) fault {
	return fault{"freeze a " + string(role), string(role), func(r *round, dice *rand.Rand) func() {
		c := pick(dice, r.running(role))
		c.signal(syscall.SIGSTOP)
		return func() { c.signal(syscall.SIGCONT) }
	}}
}

func brokerFaults(nodes []*testsvc.RabbitMQ) []fault {
	kill := func(r *round, dice *rand.Rand) func() {
		victims := dice.Perm(len(nodes))
		if dice.IntN(4) > 0 { // otherwise the whole cluster
			victims = victims[:1]
		}
		r.Logf("killing nodes %v", victims)
		var chosen []*testsvc.RabbitMQ
		for _, i := range victims {
			chosen = append(chosen, nodes[i])
		}
		return killNodes(chosen)
	}
	alarm := func(r *round, dice *rand.Rand) func() {
		node := pick(dice, nodes)
		node.Ctl(r, "set_vm_memory_high_watermark", "absolute", "1MB")
		return func() { node.Ctl(r, "set_vm_memory_high_watermark", "0.6") }
	}
	return []fault{{"kill brokers", "broker", kill}, {"raise a memory alarm", "broker", alarm}}
}

func killNodes(nodes []*testsvc.RabbitMQ) (restart func()) {
	// Side by side, since a node does not finish starting without a majority.
	onEach := func(do func(*testsvc.RabbitMQ)) {
		var all sync.WaitGroup
		for _, node := range nodes {
			all.Go(func() { do(node) })
		}
		all.Wait()
	}
	onEach((*testsvc.RabbitMQ).Kill)
	return func() { onEach((*testsvc.RabbitMQ).Restart) }
}

func storeRestart(store *testsvc.S3) fault {
	return fault{"restart the store", "store", func(*round, *rand.Rand) func() {
		store.Kill()
		return store.Restart
	}}
}

func cut(p *faultproxy.Proxy, faulty bool) {
	p.Refuse(faulty)
	if faulty {
		p.Cut()
	}
}

func networkFaults(server string, proxies ...*faultproxy.Proxy) []fault {
	on := func(verb string, set func(p *faultproxy.Proxy, faulty bool)) fault {
		return fault{verb + " connections to the " + server, server + " network", func(*round, *rand.Rand) func() {
			for _, p := range proxies {
				set(p, true)
			}
			return func() {
				for _, p := range proxies {
					set(p, false)
				}
			}
		}}
	}
	return []fault{
		on("cut", cut),
		on("stall", (*faultproxy.Proxy).Stall),
		on("slow", func(p *faultproxy.Proxy, faulty bool) {
			latency, rate := time.Duration(0), 0
			if faulty {
				latency, rate = 200*time.Millisecond, 128<<10
			}
			p.SetLatency(latency)
			p.SetRate(rate)
		}),
	}
}

// databaseLock holds SQLite's write lock, as another program's long transaction would.
func databaseLock(path string) fault {
	return fault{"lock the database", "broker", func(r *round, _ *rand.Rand) func() {
		db, err := sql.Open("sqlite", path+"?_txlock=immediate&_pragma=busy_timeout(1000)")
		r.must(err)
		// A frozen client may have the lock already, to the same effect.
		tx, err := db.Begin()
		for tries := 1; err != nil && tries < 10; tries++ {
			tx, err = db.Begin()
		}
		return func() {
			if err == nil {
				r.must(tx.Rollback())
			}
			r.must(db.Close())
		}
	}}
}

// folderLoss takes the store away, as when a share is unmounted.
func folderLoss(folder string) fault {
	return fault{"take the folder away", "store", func(r *round, _ *rand.Rand) func() {
		r.must(os.Rename(folder, folder+".away"))
		return func() { r.must(os.Rename(folder+".away", folder)) }
	}}
}
