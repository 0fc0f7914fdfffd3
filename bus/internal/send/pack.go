package send

import (
	"errors"
	"slices"

	"github.com/claimbus/claimbus/bus/internal/pack"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// On a route that packs, a worker puts tickets into a carrier: a ticket of its
// own, whose envelope is the pack, and whose result is that of its members.
//
// Messages with no group wait in a lane of their own, and any of them may share a
// pack. Brokers keep order by a message's group, so one that has a group shares
// only with those right behind it in its line.

const (
	// packingWorkers send at once while no full pack is waiting. With fewer sends
	// in flight, more messages gather for each.
	packingWorkers = 2
	// maxOfGroup bounds what waits in an endpoint behind one failing message.
	maxOfGroup = 32
)

// packedSize is what the message takes of a pack, or zero if it travels alone.
func (t *Ticket) packedSize() int {
	r, e := t.route, &t.Envelope
	switch {
	case !r.packs || t.Class != Ordinary || pack.Is(e):
		return 0
	case !t.Folder.IsZero(): // holds and dead letters find blobs by the envelope that the broker carries
		return 0
	case !t.Due.IsZero(): // the broker delays a message as a whole
		return 0
	case e.Headers[wire.RequestHeader] != "" || t.isReply(): // an endpoint must see a request without opening anything
		return 0
	case e.Headers[transport.GroupHeader] != "" && t.Place == nil: // nothing is in line behind it
		return 0
	}
	size := pack.Size(e)
	if 2*size > min(r.Limit(), pack.MaxBytes) {
		return 0
	}
	return size
}

// packRoom is how many bytes of members fit the route's limit with no compression,
// even in base64. So a pack takes no more of a receiver's memory than any message may.
func (r *Route) packRoom(first *Ticket) int {
	empty := pack.Empty(&first.Envelope)
	free := r.Limit() - wire.RetryRoom - r.size(&empty)
	return min(free/4*3-pack.Overhead, pack.MaxBytes)
}

// fitting counts the first tickets that can travel as one message. It is at least one.
func (r *Route) fitting(tickets []*Ticket, most int) int {
	if len(tickets) == 1 {
		return 1
	}
	room, n := r.packRoom(tickets[0]), 0
	for n < min(len(tickets), most) && tickets[n].packed > 0 && tickets[n].packed <= room {
		room -= tickets[n].packed
		n++
	}
	return max(n, 1)
}

// carry returns one ticket that stands for members.
func (r *Route) carry(members []*Ticket) *Ticket {
	if len(members) == 1 {
		return members[0]
	}
	carrier := &Ticket{ctx: r.sender.life, route: r, members: slices.Clone(members), done: make(chan struct{})}
	carrier.Done = func(err error) {
		if err == nil {
			r.sender.packed.Add(int64(len(carrier.members)))
		}
		for _, member := range carrier.members {
			member.finish(err)
		}
	}
	return carrier
}

// withFollowers returns a carrier for t and the sends that are ready behind it in
// its group's line, or t if there are none.
func (t *Ticket) withFollowers() *Ticket {
	if t.Place == nil || t.packed == 0 {
		return t
	}
	t.Place.lines.mu.Lock()
	defer t.Place.lines.mu.Unlock()
	ready := []*Ticket{t}
	for next := t.Place.element.Next(); next != nil && len(ready) < maxOfGroup; next = next.Next() {
		place := next.Value.(*Place)
		if place.queued == nil {
			break
		}
		ready = append(ready, place.ticket)
	}
	members := ready[:t.route.fitting(ready, maxOfGroup)]
	for _, member := range members {
		member.carried = true
	}
	return t.route.carry(members)
}

// beginPack is begin for a carrier. It leaves out members that are no longer
// wanted, unless the broker may have the pack: that is repeated as it was, so that
// a broker which drops repeats knows it.
func (t *Ticket) beginPack() bool {
	var wanted, unwanted []*Ticket
	for _, member := range t.members {
		if member.begin() {
			wanted = append(wanted, member)
		} else {
			unwanted = append(unwanted, member)
		}
	}
	if t.unknown && len(wanted) > 0 {
		return true
	}
	t.members = wanted
	for _, member := range unwanted {
		member.finish(member.givenUp())
	}
	if len(wanted) > 0 && (len(unwanted) > 0 || t.Envelope.Body == nil) {
		envelopes := make([]*transport.Envelope, len(wanted))
		for i, member := range wanted {
			envelopes[i] = &member.Envelope
		}
		t.Envelope = pack.Make(envelopes, t.route.sender.Compressor)
	}
	return len(wanted) > 0
}

// unpackIfTooLarge takes apart a pack that was refused for its size, and reports
// whether it did. Each member then goes alone, and is refitted if it must be.
func (t *Ticket) unpackIfTooLarge(refusal error) bool {
	if t.members == nil || !errors.Is(refusal, transport.ErrTooLarge) {
		return false
	}
	r := t.route
	if tooLarge, ok := errors.AsType[*transport.TooLargeError](refusal); ok {
		r.learn(min(tooLarge.Limit, r.size(&t.Envelope)-1))
	}
	for _, member := range t.members {
		member.goAlone()
	}
	return true
}

func (t *Ticket) goAlone() {
	lane := &t.route.lanes[Ordinary]
	if t.Place == nil {
		t.packed = 0
		lane.push(t)
		return
	}
	t.Place.lines.mu.Lock()
	defer t.Place.lines.mu.Unlock()
	t.packed = 0
	t.carried = false
	if t.Place.element.Prev() == nil {
		lane.push(t)
	}
}
