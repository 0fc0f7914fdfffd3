package kafka

import (
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/claimbus/claimbus/bus/transport"
)

// secondOpinionTimeout is how long a broker gets to say that it knows a topic.
const secondOpinionTimeout = 2 * time.Second

// topic is a Kafka topic, as the cluster described it.
type topic struct {
	name     string
	id       topicID
	leaders  []int32 // by partition; negative for none
	replicas int     // of the partition that has fewest
}

// topicID differs between a topic and one that had its name before.
type topicID [16]byte

// String is as Kafka's tools show it.
func (id topicID) String() string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// logID names one partition.
type logID struct {
	topic     string
	topicID   topicID
	partition int32
}

func (tp *topic) log(partition int32) logID { return logID{tp.name, tp.id, partition} }

func logsOf(topics ...*topic) []logID {
	var logs []logID
	for _, tp := range topics {
		for partition := range tp.leaders {
			logs = append(logs, tp.log(int32(partition)))
		}
	}
	return logs
}

// metadataRequest asks for those topics alone, and creates none.
func metadataRequest(names ...string) *kmsg.MetadataRequest {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = make([]kmsg.MetadataRequestTopic, len(names))
	for i := range names {
		request.Topics[i].Topic = &names[i]
	}
	return request
}

// lookUp describes a topic, or fails with ErrNoRoute.
func (t *Transport) lookUp(ctx context.Context, name string) (*topic, error) {
	answer, err := metadataRequest(name).RequestWith(ctx, t.client)
	if err == nil && len(answer.Topics) != 1 {
		err = kerr.UnknownServerError
	}
	if err != nil {
		return nil, explain(ctx, err, aboutTopic(name))
	}
	described := &answer.Topics[0]
	if described.ErrorCode == kerr.UnknownTopicOrPartition.Code {
		described = t.secondOpinion(ctx, name, answer.Brokers)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case described == nil:
		return nil, fmt.Errorf("%w: Kafka has no topic %q", transport.ErrNoRoute, name)
	case described.ErrorCode != 0:
		return nil, explain(ctx, kerr.ErrorForCode(described.ErrorCode), aboutTopic(name))
	case len(described.Partitions) == 0:
		return nil, explain(ctx, kerr.LeaderNotAvailable, aboutTopic(name))
	}
	tp := &topic{name: name, id: described.TopicID, leaders: make([]int32, len(described.Partitions))}
	tp.replicas = len(described.Partitions[0].Replicas)
	for _, p := range described.Partitions {
		if p.Partition < 0 || int(p.Partition) >= len(tp.leaders) {
			return nil, explain(ctx, kerr.LeaderNotAvailable, aboutTopic(name))
		}
		tp.leaders[p.Partition] = p.Leader
		tp.replicas = min(tp.replicas, len(p.Replicas))
	}
	return tp, nil
}

// secondOpinion returns nil if no broker knows the topic. Brokers learn of a new
// one at different times, and an event or a reply for a missing one is dropped.
func (t *Transport) secondOpinion(ctx context.Context, name string, brokers []kmsg.MetadataResponseBroker) *kmsg.MetadataResponseTopic {
	if len(brokers) < 2 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, secondOpinionTimeout)
	defer cancel()
	var known atomic.Pointer[kmsg.MetadataResponseTopic]
	var asking sync.WaitGroup
	for _, broker := range brokers {
		asking.Go(func() {
			answer, err := metadataRequest(name).RequestWith(ctx, t.client.Broker(int(broker.NodeID)))
			if err == nil && len(answer.Topics) == 1 && answer.Topics[0].ErrorCode == 0 {
				known.Store(&answer.Topics[0])
			}
		})
	}
	asking.Wait()
	return known.Load()
}

// settings are a topic's, by name.
type settings map[string]string

func (s settings) number(name string, fallback int64) int64 {
	n, err := strconv.ParseInt(s[name], 10, 64)
	if err != nil {
		return fallback
	}
	return n
}

func (t *Transport) settingsOf(ctx context.Context, name string) (settings, error) {
	described, err := t.admin.DescribeTopicConfigs(ctx, name)
	found := settings{}
	for _, resource := range described {
		if resource.Err != nil {
			err = resource.Err
		}
		for _, setting := range resource.Configs {
			found[setting.Key] = setting.MaybeValue()
		}
	}
	return found, explain(ctx, err, "the settings of "+aboutTopic(name))
}
