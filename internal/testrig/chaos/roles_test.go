//go:build unix

package chaos

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/pause"
)

type role string

const (
	producer role = "producer"
	consumer role = "consumer"
	sweeper  role = "janitor"
)

// settingsVariable makes the test binary play a role instead of running tests.
const settingsVariable = "CLAIMBUS_CHAOS_CLIENT"

// settings are what a client process is started with.
type settings struct {
	Role                   role
	TransportURL, StoreURL string
	Journal                string
	Seed                   uint64
	NewQueues              []string // that consumers serve so far; they read later ones from standard input
	PackEvents             bool
	Mended                 bool          // handlers no longer fail
	MeasureEvery           time.Duration // for a soak
	Lose, Alter            string        // IDs to sabotage, to test the checker
}

func TestMain(m *testing.M) {
	text := os.Getenv(settingsVariable)
	if text == "" {
		os.Exit(m.Run())
	}
	if err := play(text); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// play runs a client until its standard input ends, as it also does if the test dies.
func play(text string) error {
	var s settings
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return err
	}
	file, err := os.OpenFile(s.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	log := journal{file}
	if s.MeasureEvery > 0 {
		go measure(log, s.MeasureEvery)
	}
	if s.Role == producer {
		return produce(s, log)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	newQueues := make(chan string)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			newQueues <- lines.Text()
		}
		stop()
	}()
	if s.Role == consumer {
		return consume(ctx, s, log, newQueues)
	}
	return sweep(ctx, s, log)
}

func (s settings) busConfig() bus.Config {
	pack := []string{packedQueue, ledgerQueue}
	if s.PackEvents {
		pack = append(pack, topic)
	}
	return bus.Config{TransportURL: s.TransportURL, StoreURL: s.StoreURL, MaxMessageSize: 64 << 10, Retention: time.Hour, Pack: pack}
}

// sweep runs a janitor whose clock is so far ahead that every blob is past its
// retention. Only the endpoints' marks keep them.
func sweep(ctx context.Context, s settings, log journal) error {
	store, err := blobstore.Open(context.Background(), s.StoreURL) // it may be told to stop already
	if err != nil {
		return err
	}
	defer store.Close()
	for {
		started := time.Now()
		report, err := janitor.Sweep(ctx, store, janitor.Config{Now: started.Add(4 * time.Hour)})
		if err == nil {
			log.write(record{fact: swept, note: fmt.Sprint(report.Held.Count)})
		} else if ctx.Err() == nil && !errors.Is(err, blobstore.ErrUnavailable) {
			log.write(record{fact: strange, note: err.Error()})
		}
		if pause.For(ctx, min(time.Second+30*time.Since(started), 30*time.Second)) != nil {
			return nil
		}
	}
}
