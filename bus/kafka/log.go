package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These stand for a time in a request for offsets.
const (
	logEnd   = -1
	logStart = -2
)

func (t *Transport) starts(ctx context.Context, logs []logID) (map[logID]int64, error) {
	return t.offsetsAt(ctx, logs, func(logID) int64 { return logStart })
}

func (t *Transport) ends(ctx context.Context, logs []logID) (map[logID]int64, error) {
	return t.offsetsAt(ctx, logs, func(logID) int64 { return logEnd })
}

// offsetsAt finds each log's first offset at or after a time in Unix milliseconds,
// which is negative if it has none. With an error, it returns what it did find.
func (t *Transport) offsetsAt(ctx context.Context, logs []logID, when func(logID) int64) (map[logID]int64, error) {
	found := map[logID]int64{}
	if len(logs) == 0 {
		return found, nil
	}
	request := kmsg.NewPtrListOffsetsRequest()
	ids := map[string]topicID{}
	for _, log := range logs {
		if last := len(request.Topics) - 1; last < 0 || request.Topics[last].Topic != log.topic {
			request.Topics = append(request.Topics, kmsg.ListOffsetsRequestTopic{Topic: log.topic})
			ids[log.topic] = log.topicID
		}
		asked := kmsg.NewListOffsetsRequestTopicPartition()
		asked.Partition = log.partition
		asked.Timestamp = when(log)
		last := &request.Topics[len(request.Topics)-1]
		last.Partitions = append(last.Partitions, asked)
	}

	var failure error
	for _, shard := range t.client.RequestSharded(ctx, request) {
		answer, ok := shard.Resp.(*kmsg.ListOffsetsResponse)
		if shard.Err != nil || !ok {
			failure = cmp.Or(failure, explain(ctx, shard.Err, "the offsets of a topic"))
			continue
		}
		for _, tp := range answer.Topics {
			for _, p := range tp.Partitions {
				if p.ErrorCode == 0 {
					found[logID{tp.Topic, ids[tp.Topic], p.Partition}] = p.Offset
				}
				failure = cmp.Or(failure, explain(ctx, kerr.ErrorForCode(p.ErrorCode), aboutTopic(tp.Topic)))
			}
		}
	}
	if failure == nil && len(found) < len(logs) {
		failure = explain(ctx, kerr.LeaderNotAvailable, "the offsets of a topic")
	}
	return found, failure
}

// read fetches some records from an offset on, outside any group, and returns the
// offset to go on from. That moves past compacted and aborted records, and stops
// at an open transaction.
func (t *Transport) read(ctx context.Context, tp *topic, partition int32, from int64, maxBytes int32) ([]*kgo.Record, int64, error) {
	if tp.leaders[partition] < 0 {
		return nil, from, explain(ctx, kerr.LeaderNotAvailable, aboutTopic(tp.name))
	}
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition = partition
	asked.FetchOffset = from
	asked.PartitionMaxBytes = maxBytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = 1 // committed records only
	request.Topics = []kmsg.FetchRequestTopic{{Topic: tp.name, TopicID: tp.id, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}

	answer, err := request.RequestWith(ctx, t.client.Broker(int(tp.leaders[partition])))
	if err == nil {
		err = kerr.ErrorForCode(answer.ErrorCode)
	}
	if err != nil || len(answer.Topics) == 0 || len(answer.Topics[0].Partitions) == 0 { // the latter when throttled
		return nil, from, explain(ctx, cmp.Or[error](err, kerr.ThrottlingQuotaExceeded), aboutTopic(tp.name))
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: from, Topic: tp.name, Partition: partition, IsolationLevel: kgo.ReadCommitted()}
	fetched, next := kgo.ProcessFetchPartition(options, &answer.Topics[0].Partitions[0], kgo.DefaultDecompressor(), nil)
	return fetched.Records, next, explain(ctx, fetched.Err, aboutTopic(tp.name))
}
