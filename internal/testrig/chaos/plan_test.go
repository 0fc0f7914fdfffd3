//go:build unix

package chaos

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/databus"
)

// Most commands and batches go to orders. It and audit subscribe to the topic.
const (
	orders = "orders"
	audit  = "audit"
	topic  = "news" // which every other client packs

	packedQueue = "packed"
	ledgerQueue = "ledger" // is ordered, and packed too
)

var endpoints = []string{orders, audit}

type kind int

const (
	command kind = iota
	event
	batch
)

// fate is what a handler does with a message.
type fate int

const (
	succeeds fate = iota
	failsOnce
	failsAlways
	failsPermanently
)

func (f fate) doomed() bool { return f == failsAlways || f == failsPermanently }

// plan describes one message. It follows from the seed and the message's number.
type plan struct {
	seed, number uint64
	kind         kind
	fate         fate
	parts        int // more than one in a batch
	size         int // of all parts
	delay        time.Duration
	haste        time.Duration // if set, the deadline of its first send
	queue        string        // if not orders
	// abandoned messages are first sent by a bus that waits for none, and closes.
	abandoned bool
	// forwards says that its handler sends another message, and does not wait for it.
	forwards bool
	lingers  bool // its handler takes seconds
}

// series says what a message is for. It is the upper half of the message's
// number. Each series from firstNewQueue on goes to a queue of its own.
type series uint64

const (
	ordinary  series = iota
	forwarded        // by the handler of the ordinary message with the same index
	lingering
	firstNewQueue
)

func (s series) number(index uint64) uint64 { return uint64(s)<<32 | index }
func (s series) queue() string              { return fmt.Sprint("new-", s) }

const (
	smallest = 100
	largest  = 64 << 20
)

func planOf(seed, number uint64) plan {
	r := rand.New(rand.NewPCG(seed, xxh3.HashString(strconv.FormatUint(number, 10))))
	between := func(low, high float64) int { return int(low * math.Pow(high/low, r.Float64())) }
	p := plan{seed: seed, number: number, parts: 1}

	switch n := r.IntN(100); {
	case n < 20:
		p.kind = event
	case n < 25:
		p.kind, p.parts = batch, 2+r.IntN(4)
	}
	switch n := r.IntN(10_000); {
	case number%50_000 == 1000: // so that a short round has one too
		p.size = largest
	case n < 2:
		p.size = between(1<<20, 16<<20)
	case n < 150:
		p.size = between(32<<10, 1<<20)
	case n < 300:
		p.size = between(2<<10, 32<<10)
	default:
		p.size = between(smallest, 2<<10)
	}

	// Messages with blobs are few, and have the most that can go wrong.
	odds := 2000
	if p.size > 32<<10 {
		odds = 100
	}
	switch n := r.IntN(odds); {
	case n < 1:
		p.fate = failsAlways
	case n < 2:
		p.fate = failsPermanently
	case n < 7:
		p.fate = failsOnce
	}
	if r.IntN(200) == 0 {
		p.delay = time.Duration(1000+r.IntN(1500)) * time.Millisecond
	}
	if r.IntN(20) == 0 {
		p.haste = time.Duration(between(1e6, 1e9))
	}
	p.abandoned = p.kind == command && r.IntN(50) == 0
	p.forwards = p.kind == command && p.fate == succeeds && r.IntN(25) == 0
	if s := series(number >> 32); s != ordinary {
		return p.in(s)
	}
	switch n := r.IntN(100); {
	case n < 15 && p.kind == command && p.size < largest:
		return p.ordered()
	case n < 50 && p.kind != event:
		p.queue = packedQueue
	}
	return p
}

// ordered makes a plan into a plain command of the ordered queue. None fails for
// seconds on end, which would hold up a part of the whole round.
func (p plan) ordered() plan {
	p = plan{seed: p.seed, number: p.number, parts: 1, size: p.size, fate: p.fate, queue: ledgerQueue}
	if p.fate == failsAlways {
		p.fate = failsPermanently
	}
	return p
}

// in makes an ordinary plan into a plain command of a series.
func (p plan) in(s series) plan {
	p = plan{seed: p.seed, number: p.number, parts: 1, size: min(p.size, 1<<20)}
	switch s {
	case forwarded:
		p.queue = audit
	case lingering:
		p.lingers = true
	default:
		p.queue, p.fate = s.queue(), failsOnce
		if p.number%4 == 0 {
			p.delay = 2 * time.Second // so that producers make a delay queue too
		}
	}
	return p
}

// target is the queue of a command or a batch.
func (p plan) target() string { return cmp.Or(p.queue, orders) }

func (p plan) endpoints() []string {
	if p.kind == event {
		return endpoints
	}
	return []string{p.target()}
}

// parcel is a message, or one part of a batch. One of its contents is set.
type parcel struct {
	Fate  fate         `json:",omitzero"`
	Text  string       `json:",omitzero"`
	Bytes []byte       `json:",omitzero"`
	Blob  databus.Blob `json:",omitzero"`
}

// parcels makes the message's parts, and the digest that a handler must arrive at.
func (p plan) parcels(id string) (parts []any, digest uint64) {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], p.seed)
	binary.LittleEndian.PutUint64(key[8:], p.number)
	noise := rand.NewChaCha8(key)
	r, sum := rand.New(noise), xxh3.New()

	for i := range p.parts {
		var part parcel
		if i == p.parts-1 {
			part.Fate = p.fate
		}
		content, isText := make([]byte, p.size/p.parts), r.IntN(2) == 0
		if isText {
			fillWithText(content, r)
		} else {
			_, _ = noise.Read(content)
		}
		var streamed []byte
		switch form := r.IntN(4); {
		case form == 0:
			part.Blob, streamed = databus.FromBytes(content), content
		case form == 1:
			part.Blob, streamed = databus.FromReader(struct{ io.Reader }{bytes.NewReader(content)}), content
		case isText:
			part.Text = string(content)
		default:
			part.Bytes = content
		}
		partID := id
		if p.kind == batch {
			partID = fmt.Sprint(id, "/", i+1)
		}
		part.hashValues(sum, partID)
		_, _ = sum.Write(streamed)
		parts = append(parts, part)
	}
	return parts, sum.Sum64()
}

func (p parcel) hashValues(sum *xxh3.Hasher, id string) {
	fmt.Fprintln(sum, id, p.Fate, len(p.Text), len(p.Bytes))
	_, _ = sum.WriteString(p.Text)
	_, _ = sum.Write(p.Bytes)
}

// hashReceived adds all of a parcel that has arrived to sum.
func (p parcel) hashReceived(ctx context.Context, sum *xxh3.Hasher, id string) error {
	p.hashValues(sum, id)
	stream, err := p.Blob.Open(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	_, err = io.Copy(sum, stream)
	return err
}

var prose = sync.OnceValue(func() []byte {
	words := strings.Split("the |claim |check |is |\"quoted\" |<b>|a\\b |invoice |42 |sent.\n|\t", "|")
	r := rand.New(rand.NewPCG(0, 0))
	var text []byte
	for len(text) < 64<<10 {
		text = append(text, words[r.IntN(len(words))]...)
	}
	return text
})

func fillWithText(content []byte, r *rand.Rand) {
	const run = 4 << 10
	for text := prose(); len(content) > 0; {
		content = content[copy(content, text[r.IntN(len(text)-run):][:run]):]
	}
}

// job asks a producer for one send.
type job struct {
	number uint64
	// version rises once the message is certainly not sent, and gives it a new
	// ID. The old one must then never arrive.
	version int
	again   bool
}

func (j job) id() string { return fmt.Sprint(j.number, "v", j.version) }

// jobOf undoes id. A mangled ID gives some job, under which it was never sent.
func jobOf(id string) (j job) {
	number, version, _ := strings.Cut(id, "v")
	j.number, _ = strconv.ParseUint(number, 10, 64)
	j.version, _ = strconv.Atoi(version)
	return j
}
