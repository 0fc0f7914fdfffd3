package nats

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/natsconf"
)

// These are JetStream's calls. The library has them too, but would wait out a
// denial, and take the zeros of a server that is not the leader for the truth.

// JetStream's error codes.
const (
	codeConsumerNameInUse jetstream.ErrorCode = 10013
	codeConsumerActive    jetstream.ErrorCode = 10105
	codeNoSchedules       jetstream.ErrorCode = 10188
)

// isMissing reports that a stream or a consumer does not exist.
func isMissing(err error) bool {
	return natsconf.HasCode(err, jetstream.JSErrCodeStreamNotFound, jetstream.JSErrCodeConsumerNotFound, jetstream.JSErrCodeConsumerDoesNotExist)
}

func unlessMissing(err error) error {
	if isMissing(err) {
		return nil
	}
	return err
}

// queueError makes a missing stream or consumer the queue's ErrNoRoute.
func queueError(queue string, err error) error {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok && isMissing(err) {
		return fmt.Errorf("queue %s: %w (%s)", queue, transport.ErrNoRoute, api.Description)
	}
	return err
}

// unavailableIfMissing is for a consumer that was listed a moment ago. The next try finds which it is.
func unavailableIfMissing(c consumer, err error) error {
	if isMissing(err) {
		return fmt.Errorf("%w: %v has just gone, or is starting", transport.ErrUnavailable, c)
	}
	return err
}

// isGone makes sure that a stream does not exist, for when a mistake would lose a message.
// A node that is starting may say "not found" of its own stream, but only the
// cluster's leader lists consumers, and it knows.
func isGone(ctx context.Context, conn *natsconf.Conn, stream string) (bool, error) {
	err := conn.API(ctx, "CONSUMER.NAMES."+stream, nil, nil)
	return isMissing(err), unlessMissing(err)
}

func hasNoLeader(cluster *jetstream.ClusterInfo) bool { return cluster != nil && cluster.Leader == "" }

func consumerInfo(ctx context.Context, conn *natsconf.Conn, c consumer) (*jetstream.ConsumerInfo, error) {
	var info jetstream.ConsumerInfo
	if err := conn.API(ctx, "CONSUMER.INFO."+c.path(), nil, &info); err != nil {
		return nil, err
	}
	// A consumer that has not started yet is described from its settings alone.
	if hasNoLeader(info.Cluster) {
		return nil, fmt.Errorf("%w: %v has no leader", transport.ErrUnavailable, c)
	}
	return &info, nil
}

// putConsumer takes the action "create" or "update".
func putConsumer(ctx context.Context, conn *natsconf.Conn, action, stream string, config jetstream.ConsumerConfig) error {
	request := map[string]any{"stream_name": stream, "config": config, "action": action}
	return conn.API(ctx, "CONSUMER.CREATE."+consumer{stream, config.Durable}.path(), request, nil)
}

func isTaken(err error) bool {
	return natsconf.HasCode(err, jetstream.JSErrCodeConsumerExists, codeConsumerNameInUse, codeConsumerActive)
}

// ensureConsumer needs no permission to create a consumer that exists.
func ensureConsumer(ctx context.Context, conn *natsconf.Conn, stream string, config jetstream.ConsumerConfig) error {
	c := consumer{stream, config.Durable}
	if _, err := consumerInfo(ctx, conn, c); !isMissing(err) {
		return err
	}
	if err := putConsumer(ctx, conn, "create", stream, config); err != nil && !isTaken(err) {
		return fmt.Errorf("create %v: %w", c, err)
	}
	return nil
}

func deleteConsumer(ctx context.Context, conn *natsconf.Conn, c consumer) error {
	return unlessMissing(conn.API(ctx, "CONSUMER.DELETE."+c.path(), nil, nil))
}

// listNames reads every page of streams or consumers.
func listNames(ctx context.Context, conn *natsconf.Conn, call string) ([]string, error) {
	var all []string
	for {
		var page struct {
			Total              int
			Streams, Consumers []string
		}
		if err := conn.API(ctx, call, map[string]any{"offset": len(all)}, &page); err != nil {
			return nil, err
		}
		names := append(page.Streams, page.Consumers...)
		all = append(all, names...)
		if len(names) == 0 || len(all) >= page.Total {
			return all, nil
		}
	}
}

// consumerNames lists all of a stream's consumers, and none if it is missing.
func consumerNames(ctx context.Context, conn *natsconf.Conn, stream string) ([]string, error) {
	names, err := listNames(ctx, conn, "CONSUMER.NAMES."+stream)
	return names, unlessMissing(err)
}

// countBySubject describes a stream, with its messages on each subject that matches filter.
func countBySubject(ctx context.Context, conn *natsconf.Conn, stream, filter string) (*jetstream.StreamInfo, error) {
	counts := map[string]uint64{}
	for offset := 0; ; {
		var page struct {
			jetstream.StreamInfo
			Total int
		}
		if err := conn.API(ctx, "STREAM.INFO."+stream, map[string]any{"offset": offset, "subjects_filter": filter}, &page); err != nil {
			return nil, err
		}
		if hasNoLeader(page.Cluster) {
			return nil, fmt.Errorf("%w: stream %s has no leader", transport.ErrUnavailable, stream)
		}
		maps.Copy(counts, page.State.Subjects)
		offset += len(page.State.Subjects)
		if len(page.State.Subjects) == 0 || offset >= page.Total {
			page.State.Subjects = counts
			return &page.StreamInfo, nil
		}
	}
}

// stored is a message as it lies in a stream.
type stored struct {
	Subject string
	Seq     uint64
	Header  []byte `json:"hdrs"`
	Data    []byte
	Time    time.Time
}

// nextStored returns the first message on a subject from a sequence number on, or nil.
func nextStored(ctx context.Context, conn *natsconf.Conn, stream, subject string, from uint64) (*stored, error) {
	var answer struct{ Message *stored }
	err := conn.API(ctx, "STREAM.MSG.GET."+stream, map[string]any{"seq": from, "next_by_subj": subject}, &answer)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, nil
	}
	return answer.Message, err
}

// copyFor makes the message ready to be published again.
func (s *stored) copyFor(subject string) *nats.Msg {
	header, err := nats.DecodeHeadersMsg(s.Header)
	if err != nil { // it has none
		header = nats.Header{}
	}
	return &nats.Msg{Subject: subject, Header: header, Data: s.Data}
}

// publishOne waits for the stream's confirmation.
func publishOne(ctx context.Context, conn *natsconf.Conn, msg *nats.Msg) error {
	answer, err := conn.Request(ctx, msg)
	if err != nil {
		return err
	}
	return natsconf.Decode(answer, nil)
}
