package policy

import (
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/internal/ledger"
)

var (
	rules = Rules{
		Backoff: []time.Duration{30 * time.Second, time.Minute}, MaxCrashes: 5, MaxTransitions: 5,
		MaxUnavailable: time.Hour, MaxMissing: time.Minute,
	}
	start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
)

// follow fails a message each time that it is due, until it is a letter. alter
// stands for what happens to it on the way.
func follow(t *testing.T, kind Kind, alter func(*Failure)) (last Decision, waits []time.Duration) {
	f := Failure{Kind: kind, Time: start}
	for range 1000 {
		d := rules.Decide(f)
		if d.Letter != "" {
			return d, waits
		}
		waits = append(waits, d.State.Due.Sub(f.Time))
		f = Failure{Kind: kind, Time: d.State.Due, State: d.State, Counter: d.Counter, Seen: true}
		alter(&f)
	}
	t.Fatalf("a message that is %s never ends", kind)
	return last, nil
}

func sum(waits []time.Duration) (total time.Duration) {
	for _, wait := range waits {
		total += wait
	}
	return total
}

func TestEachKindEndsAtItsLimitWhicheverRecordIsLost(t *testing.T) {
	losses := map[string]func(*Failure){
		"nothing":     func(*Failure) {},
		"the headers": func(f *Failure) { f.State = wire.State{} },
		"the counter": func(f *Failure) { f.Counter, f.Seen = ledger.Counter{}, false },
	}
	for _, c := range []struct {
		kind     Kind
		waited   time.Duration
		attempts int
	}{
		{Failed, 90 * time.Second, 3},
		{Permanent, 0, 1},
		{Undecodable, 0, 1},
		{Unavailable, time.Hour, 0},
		{Unreadable, time.Hour, 0},
		{Missing, time.Minute, 0},
	} {
		for lost, alter := range losses {
			d, waits := follow(t, c.kind, alter)
			if d.Letter != ledger.Dead || d.Reason != c.kind || sum(waits) != c.waited || d.Counter.Attempts != c.attempts {
				t.Errorf("%s, losing %s: %s for %s after %v and %d attempts", c.kind, lost, d.Letter, d.Reason, waits, d.Counter.Attempts)
			}
		}
	}
}

func TestTimeInABacklogIsNoPartOfAnOutage(t *testing.T) {
	_, waits := follow(t, Unavailable, func(f *Failure) { f.Time = f.Time.Add(48 * time.Hour) })
	if sum(waits) != time.Hour {
		t.Errorf("waited %v", waits)
	}
}

func TestAMessageThatKeepsArrivingEarlyIsParked(t *testing.T) {
	d, waits := follow(t, Unavailable, func(f *Failure) { f.State, f.Time = wire.State{}, start })
	if d.Letter != ledger.Review || d.Reason != Looping || len(waits) != rules.MaxTransitions+1 {
		t.Errorf("%s for %s after %d copies", d.Letter, d.Reason, len(waits))
	}
}

func TestRefuse(t *testing.T) {
	for _, c := range []struct {
		counter     ledger.Counter
		redelivered bool
		want        Kind
	}{
		{ledger.Counter{Crashes: 4}, true, ""},
		{ledger.Counter{Crashes: 5}, true, Crashing},
		{ledger.Counter{Crashes: 5}, false, ""},
		{ledger.Counter{LostLeases: 10}, true, Outlasting},
	} {
		if kind, err := rules.Refuse(wire.State{}, c.counter, c.redelivered); kind != c.want || (err == nil) != (c.want == "") {
			t.Errorf("%+v: %q, %v", c, kind, err)
		}
	}
}

func TestShortenKeepsTextValid(t *testing.T) {
	for _, text := range []string{"\xff", "a" + strings.Repeat("é", maxErrorText)} {
		if short := Shorten(text); !utf8.ValidString(short) || len(short) > maxErrorText+len("…") || short == "" {
			t.Errorf("%d bytes: %.20q", len(short), short)
		}
	}
}
