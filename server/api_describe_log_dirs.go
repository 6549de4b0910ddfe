package server

import (
	"errors"
	"path/filepath"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/errcode"
)

// Version 4 adds the filesystem's size. Kafka's reassignment tool asks this before it moves anything.
var describeLogDirsAPI = api{key: kmsg.DescribeLogDirs, minVersion: 0, maxVersion: 5, start: control(answerDescribeLogDirs)}

func answerDescribeLogDirs(c *call, request *kmsg.DescribeLogDirsRequest) kmsg.Response {
	catalog := c.broker.catalog.current.Load()
	asked := make(map[partitionKey]bool)
	for _, named := range request.Topics {
		if t := catalog.byName[named.Topic]; t != nil {
			for _, index := range named.Partitions {
				asked[partitionKey{t.ID, index}] = true
			}
		}
	}
	dir := kmsg.NewDescribeLogDirsResponseDir()
	var pathErr, spaceErr error
	dir.Dir, pathErr = filepath.Abs(c.broker.settings.LogDir)
	if dir.TotalBytes, dir.UsableBytes, spaceErr = c.broker.engine.Space(); errors.Join(pathErr, spaceErr) != nil {
		dir.ErrorCode, dir.TotalBytes, dir.UsableBytes = int16(errcode.KafkaStorageError), -1, -1
	}
	for _, t := range catalog.image.Topics() {
		described := kmsg.DescribeLogDirsResponseDirTopic{Topic: t.Name}
		for index, p := range catalog.byID[t.ID].replicas {
			if request.Topics != nil && !asked[partitionKey{t.ID, index}] {
				continue
			}
			if size, online := p.Size(); online {
				described.Partitions = append(described.Partitions, kmsg.DescribeLogDirsResponseDirTopicPartition{Partition: index, Size: size})
			}
		}
		if len(described.Partitions) > 0 {
			dir.Topics = append(dir.Topics, described)
		}
	}
	response := request.ResponseKind().(*kmsg.DescribeLogDirsResponse)
	response.Dirs = append(response.Dirs, dir)
	return response
}
