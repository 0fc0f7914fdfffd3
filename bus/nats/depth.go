package nats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/claimbus/claimbus/bus/transport"
)

// Depth implements [transport.Measurer].
func (t *Transport) Depth(ctx context.Context, queue string) (transport.Depth, error) {
	conn, err := t.connectFor(ctx, queue)
	if err != nil {
		return transport.Depth{}, err
	}
	consumers, err := t.consumersOf(ctx, conn, queue)
	if err != nil {
		return transport.Depth{}, err
	}
	var d transport.Depth
	if !transport.IsReplyQueue(queue) {
		stream, err := conn.StreamInfo(ctx, t.names.queueStream(queue))
		if err != nil {
			return d, queueError(queue, err)
		}
		d.Delayed = max(int64(stream.State.Msgs)-int64(unacknowledged(consumers[0])), 0)
	}
	for _, info := range consumers {
		d.Waiting += int64(info.NumPending)
		d.Consumers = max(d.Consumers, int64(info.NumWaiting))
		if isBeingRead(info) {
			d.InFlight += int64(info.NumAckPending)
		} else { // they will be delivered again
			d.Waiting += int64(info.NumAckPending)
		}
		if info.NumPending > 0 {
			next, _ := nextStored(ctx, conn, info.Stream, t.subjectOf(queue, info), info.Delivered.Stream+1)
			if next != nil && (d.Oldest.IsZero() || next.Time.Before(d.Oldest)) {
				d.Oldest = next.Time
			}
		}
	}
	if d.Consumers == 0 && d.InFlight > 0 { // a receiver that has no room asks for nothing
		d.Consumers = transport.Unknown
	}
	return d, nil
}

func isBeingRead(info *jetstream.ConsumerInfo) bool {
	isRecent := func(at *time.Time) bool { return at != nil && info.TimeStamp.Sub(*at) < info.Config.AckWait }
	return info.NumWaiting > 0 || isRecent(info.Delivered.Last) || isRecent(info.AckFloor.Last)
}
