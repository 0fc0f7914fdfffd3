package kafka

import (
	"cmp"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// balancer speaks Kafka's cooperative-sticky protocol, and shares out each topic on
// its own. The usual plan evens out only the totals, so that one member could get
// all the busy partitions, and another all those of the delay topic.
type balancer struct{ kgo.GroupBalancer }

func (b balancer) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	group, err := kgo.NewConsumerBalancer(b, members)
	if err != nil {
		return nil, nil, err
	}
	return group, group.MemberTopics(), nil
}

func (balancer) Balance(group *kgo.ConsumerBalancer, topics map[string]int32) kgo.IntoSyncAssignment {
	plan := group.NewPlan()
	load := map[string]int{}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		var readers []*kmsg.JoinGroupResponseMember
		had := map[string][]int32{}
		group.EachMember(func(member *kmsg.JoinGroupResponseMember, asks *kmsg.ConsumerMemberMetadata) {
			if slices.Contains(asks.Topics, name) {
				readers = append(readers, member)
			}
			for _, owned := range asks.OwnedPartitions {
				if owned.Topic == name {
					had[member.MemberID] = owned.Partitions
				}
			}
		})
		slices.SortStableFunc(readers, func(a, b *kmsg.JoinGroupResponseMember) int {
			return cmp.Or(cmp.Compare(len(had[b.MemberID]), len(had[a.MemberID])), cmp.Compare(load[a.MemberID], load[b.MemberID]))
		})
		before := make([][]int32, len(readers))
		for i, member := range readers {
			before[i] = had[member.MemberID]
		}
		for i, partitions := range share(topics[name], before) {
			if len(partitions) > 0 {
				plan.AddPartitions(readers[i], name, partitions)
				load[readers[i].MemberID] += len(partitions)
			}
		}
	}
	plan.AdjustCooperative(group)
	return plan
}

// share gives each reader an even part of count partitions, and the first ones what
// is left over. Each keeps what it can of those that it had before.
func share(count int32, before [][]int32) [][]int32 {
	shares := make([][]int32, len(before))
	quota := func(reader int) int { return (int(count) + len(before) - 1 - reader) / len(before) }
	taken := make([]bool, count)
	for reader, had := range before {
		for _, partition := range had {
			if partition >= 0 && partition < count && !taken[partition] && len(shares[reader]) < quota(reader) {
				shares[reader] = append(shares[reader], partition)
				taken[partition] = true
			}
		}
	}
	var free int32
	for reader := range shares {
		for ; len(shares[reader]) < quota(reader); free++ {
			if !taken[free] {
				shares[reader] = append(shares[reader], free)
			}
		}
	}
	return shares
}
