package api

import (
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/engine"
	"millrace/internal/auth/acl"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/state/metadata"
	"millrace/server/internal/authz"
	"millrace/server/internal/catalog"
)

// Version 4 adds the filesystem's size, and 5 says whether a folder is cordoned. Kafka's reassignment tool asks this before it moves anything.
var describeLogDirsAPI = api{
	key: kmsg.DescribeLogDirs, minVersion: 0, maxVersion: 5, start: control(answerDescribeLogDirs),
	rule: needs(authz.DescribeCluster).noting("To start [scrubbing](scrubbing.md): Alter instead. For what brokers ask each other about it: ClusterAction."),
}

func answerDescribeLogDirs(c *call, request *kmsg.DescribeLogDirsRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	if tag, question, found := scrubbing.Find(&request.UnknownTags); found {
		answer, code := c.askScrubber(tag, question)
		if response.ErrorCode = int16(code); code == errcode.None {
			scrubbing.Set(&response.UnknownTags, tag, answer)
		}
		return response
	}
	if !c.may(authz.DescribeCluster, acl.ClusterName) {
		response.ErrorCode = int16(errcode.ClusterAuthorizationFailed)
		return response
	}
	snapshot := c.Catalog.Current()
	asked := make(map[metadata.PartitionID]bool)
	for _, named := range request.Topics {
		if t := snapshot.ByName(named.Topic); t != nil {
			for _, index := range named.Partitions {
				asked[metadata.PartitionID{Topic: t.ID, Partition: index}] = true
			}
		}
	}
	for _, path := range c.Settings.LogDirs {
		dir := kmsg.NewDescribeLogDirsResponseDir()
		dir.Dir, dir.ErrorCode = path, int16(errcode.KafkaStorageError)
		dir.IsCordoned = snapshot.Image.Cordoned(snapshot.Self)
		if absolute, err := filepath.Abs(path); err == nil {
			dir.Dir = absolute
		}
		if total, usable, online := c.Engine.Space(path); online {
			dir.ErrorCode, dir.TotalBytes, dir.UsableBytes = 0, total, usable
			dir.Topics = describeReplicas(c.Engine, snapshot, path, func(key metadata.PartitionID) bool { return request.Topics == nil || asked[key] })
		}
		response.Dirs = append(response.Dirs, dir)
	}
	return response
}

// askScrubber answers the private tagged fields of the package scrubbing.
func (c *call) askScrubber(tag scrubbing.Tag, question []byte) (answer any, code errcode.Code) {
	switch {
	case tag == scrubbing.ShowTag && c.may(authz.DescribeCluster, acl.ClusterName):
		return c.Scrubber.Status(), errcode.None
	case tag == scrubbing.StartTag && c.may(authz.AlterCluster, acl.ClusterName):
		c.Scrubber.StartPass()
		return c.Scrubber.Status(), errcode.None
	case (tag == scrubbing.CopyTag || tag == scrubbing.DigestTag) && c.mayReplicate():
		c.freeSlot()
		return c.Scrubber.Answer(c.ctx, tag, question)
	}
	return nil, errcode.ClusterAuthorizationFailed
}

func describeReplicas(e *engine.Engine, snapshot *catalog.Snapshot, dir string, wanted func(metadata.PartitionID) bool) (topics []kmsg.DescribeLogDirsResponseDirTopic) {
	for _, t := range snapshot.Image.Topics() {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
		for index, p := range snapshot.ByID(t.ID).LocalReplicas {
			if p.Dir() != dir || !wanted(metadata.PartitionID{Topic: t.ID, Partition: index}) {
				continue
			}
			size := e.Sizes([]*engine.Partition{p})[0]
			if size >= 0 {
				described.Partitions = append(described.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: index, Size: size})
			}
		}
		if len(described.Partitions) > 0 {
			topics = append(topics, described)
		}
	}
	return topics
}
