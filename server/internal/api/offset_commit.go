package api

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator/group"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/server/internal/authz"
)

// Version 0 once went to ZooKeeper, and here to the same place as the others. 1 has a timestamp, 2 to 4 a
// retention time, 6 leader epochs, 9 the errors of the consumer protocol, and 10 topic ids.
var offsetCommitAPI = api{
	key: kmsg.OffsetCommit, minVersion: 0, maxVersion: 10, start: direct(beginOffsetCommit, nil),
	rule: needs(authz.ReadGroup, authz.ReadTopic),
}

func beginOffsetCommit(c *call, request *kmsg.OffsetCommitRequest, respond func(kmsg.Response)) {
	plan := c.planCommit(&group.Commit{
		Group: request.Group, MemberID: request.MemberID, InstanceID: request.InstanceID, Generation: request.Generation,
		KnowsEpochs: request.Version >= 9, RetentionMs: request.RetentionTimeMillis,
	}, request.Version >= 10)
	response := &kmsg.OffsetCommitResponse{Version: request.Version}
	for _, t := range request.Topics {
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			plan.add(t.Topic, t.TopicID, &results[i].ErrorCode, group.CommitOffset{
				Partition: p.Partition, Offset: p.Offset, LeaderEpoch: p.LeaderEpoch, Metadata: valueOr(p.Metadata, ""), TimestampMs: p.Timestamp,
			})
		}
		response.Topics = append(response.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results})
	}
	if len(plan.Offsets) == 0 {
		respond(response)
		return
	}
	isBrief := func(m *group.Machine) bool { return m.IsCommitBrief(plan.Commit) }
	store := func(m *group.Machine) errcode.Code { return m.Commit(plan.Commit) }
	startGroup(c, request.Group, isBrief, store, func(refusal, code errcode.Code) {
		plan.answer(cmp.Or(code, refusal))
		respond(response)
	})
}

// commitPlan gathers the partitions of a request that can be committed, and answers the others.
type commitPlan struct {
	*group.Commit
	call    *call
	refusal errcode.Code // of every partition
	byID    bool
	codes   []*int16 // in the response, for each of the commit's offsets
}

func (c *call) planCommit(commit *group.Commit, byID bool) *commitPlan {
	return &commitPlan{Commit: commit, call: c, refusal: errcode.Of(c.require(authz.ReadGroup, commit.Group)), byID: byID}
}

func (p *commitPlan) add(name string, id metadata.TopicID, code *int16, offset group.CommitOffset) {
	shared := p.call.groups().Shared
	if p.byID {
		offset.Topic = shared.Image().TopicByID(id)
	} else {
		offset.Topic = shared.Image().Topic(name)
	}
	if offset.Topic != nil {
		name = offset.Topic.Name
	}
	switch {
	case p.refusal != errcode.None:
		*code = int16(p.refusal)
	case offset.Topic == nil && p.byID:
		*code = int16(errcode.UnknownTopicID)
	case !p.call.may(authz.ReadTopic, name):
		*code = int16(errcode.TopicAuthorizationFailed)
	default:
		*code = int16(shared.CheckOffset(offset))
	}
	if *code == 0 {
		p.Offsets, p.codes = append(p.Offsets, offset), append(p.codes, code)
	}
}

// answer gives the partitions that were gathered the outcome of their commit.
func (p *commitPlan) answer(outcome errcode.Code) {
	for _, code := range p.codes {
		*code = int16(outcome)
	}
}
