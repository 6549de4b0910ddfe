package mockbroker

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var maxVersions = map[kmsg.Key]int16{
	kmsg.ApiVersions: 3, kmsg.Metadata: 8, kmsg.CreateTopics: 4, kmsg.DeleteTopics: 3,
	kmsg.Produce: 7, kmsg.Fetch: 11, kmsg.ListOffsets: 5, kmsg.InitProducerID: 1,
}

// log holds batches that all have the same number of records.
type log struct {
	batches   [][]byte
	end       int64
	sequences map[int64]int32 // the next, by producer id

	replicas      []int32
	leader, epoch int32
}

func (b *Broker) handle(request kmsg.Request, node int32) Reply {
	b.mu.Lock()
	defer b.mu.Unlock()
	response := request.ResponseKind()
	if b.down[node] {
		return Reply{Request: request, Body: response, Close: true}
	}
	switch request := request.(type) {
	case *kmsg.ApiVersionsRequest:
		versions := response.(*kmsg.ApiVersionsResponse)
		for key, version := range maxVersions {
			versions.ApiKeys = append(versions.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MaxVersion: version})
		}
	case *kmsg.MetadataRequest:
		b.metadata(request, response.(*kmsg.MetadataResponse))
	case *kmsg.DescribeQuorumRequest:
		b.describeQuorum(response.(*kmsg.DescribeQuorumResponse))
	case *kmsg.CreateTopicsRequest:
		topic := request.Topics[0]
		b.topics[topic.Topic] = newLogs(topic)
		response.(*kmsg.CreateTopicsResponse).Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic}}
	case *kmsg.DeleteTopicsRequest:
		delete(b.topics, request.TopicNames[0])
		response.(*kmsg.DeleteTopicsResponse).Topics = []kmsg.DeleteTopicsResponseTopic{{Topic: &request.TopicNames[0]}}
	case *kmsg.InitProducerIDRequest:
		response.(*kmsg.InitProducerIDResponse).ProducerID = int64(b.replies[request.Key()])
	case *kmsg.ProduceRequest:
		response.(*kmsg.ProduceResponse).Topics = []kmsg.ProduceResponseTopic{b.produce(request.Topics[0], node)}
	case *kmsg.FetchRequest:
		response.(*kmsg.FetchResponse).Topics = []kmsg.FetchResponseTopic{b.fetch(request.Topics[0], request.MaxWaitMillis)}
	case *kmsg.ListOffsetsRequest:
		response.(*kmsg.ListOffsetsResponse).Topics = []kmsg.ListOffsetsResponseTopic{b.listOffsets(request.Topics[0])}
	}
	b.replies[request.Key()]++
	return Reply{Request: request, Body: response, Number: b.replies[request.Key()]}
}

// log returns an empty one for a deleted topic, whose clients have gone.
func (b *Broker) log(topic string, partition int32) *log {
	if logs, exists := b.topics[topic]; exists {
		return &logs[partition]
	}
	return new(log)
}

func (b *Broker) listOffsets(topic kmsg.ListOffsetsRequestTopic) kmsg.ListOffsetsResponseTopic {
	const earliest = -2
	results := kmsg.ListOffsetsResponseTopic{Topic: topic.Topic}
	for _, wanted := range topic.Partitions {
		result := kmsg.ListOffsetsResponseTopicPartition{Partition: wanted.Partition}
		if wanted.Timestamp != earliest {
			result.Offset = b.log(topic.Topic, wanted.Partition).end
		}
		results.Partitions = append(results.Partitions, result)
	}
	return results
}

// produce answers in reverse, as Kafka does not keep the request's order either.
func (b *Broker) produce(topic kmsg.ProduceRequestTopic, node int32) kmsg.ProduceResponseTopic {
	results := kmsg.ProduceResponseTopic{Topic: topic.Topic}
	for _, partition := range slices.Backward(topic.Partitions) {
		results.Partitions = append(results.Partitions, b.append(topic.Topic, partition, node))
	}
	return results
}

func (b *Broker) append(topic string, partition kmsg.ProduceRequestTopicPartition, node int32) kmsg.ProduceResponseTopicPartition {
	encoded, log := partition.Records, b.log(topic, partition.Partition)
	result := kmsg.ProduceResponseTopicPartition{Partition: partition.Partition, BaseOffset: log.end}
	var batch kmsg.RecordBatch
	err := batch.ReadFrom(encoded)
	isIntact := err == nil && uint32(batch.CRC) == crc32.Checksum(encoded[21:], crc32.MakeTable(crc32.Castagnoli))
	switch {
	case log.leader != node:
		result.ErrorCode = kerr.NotLeaderForPartition.Code
	case !isIntact:
		result.ErrorCode = kerr.CorruptMessage.Code
	case batch.ProducerID >= 0 && batch.FirstSequence != log.sequences[batch.ProducerID]:
		result.ErrorCode = kerr.OutOfOrderSequenceNumber.Code
	default:
		if log.sequences == nil {
			log.sequences = map[int64]int32{}
		}
		log.sequences[batch.ProducerID] += batch.NumRecords
		binary.BigEndian.PutUint64(encoded, uint64(log.end))
		log.batches = append(log.batches, encoded)
		log.end += int64(batch.NumRecords)
		close(b.appended)
		b.appended = make(chan struct{})
	}
	return result
}

// fetch waits for the first partition only. It cuts the last batch short at the byte limit, as Kafka does.
func (b *Broker) fetch(topic kmsg.FetchRequestTopic, maxWaitMillis int32) kmsg.FetchResponseTopic {
	deadline := time.Now().Add(time.Duration(maxWaitMillis) * time.Millisecond)
	for first := topic.Partitions[0]; first.FetchOffset >= b.log(topic.Topic, first.Partition).end && time.Now().Before(deadline); {
		appended := b.appended
		b.mu.Unlock()
		select {
		case <-appended:
		case <-time.After(time.Until(deadline)):
		}
		b.mu.Lock()
	}
	results := kmsg.FetchResponseTopic{Topic: topic.Topic}
	for _, wanted := range topic.Partitions {
		log, records := b.log(topic.Topic, wanted.Partition), []byte{}
		if wanted.FetchOffset < log.end {
			for _, batch := range log.batches[wanted.FetchOffset*int64(len(log.batches))/log.end:] {
				records = append(records, batch[:min(len(batch), int(wanted.PartitionMaxBytes)-len(records))]...)
			}
		}
		results.Partitions = append(results.Partitions,
			kmsg.FetchResponseTopicPartition{Partition: wanted.Partition, HighWatermark: log.end, RecordBatches: records})
	}
	return results
}
