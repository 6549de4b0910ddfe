package test

import (
	"context"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
	"millrace/test/internal/harness"
)

func TestOldSaramaExchangesRecordsWithFranzGo(t *testing.T) {
	broker := harness.Standalone(t).Start(t)
	for _, version := range []sarama.KafkaVersion{sarama.V0_10_0_0, sarama.V0_10_2_0, sarama.V0_11_0_0, sarama.V1_0_0_0} {
		for _, codec := range []kafkatest.Codec{kafkatest.None, kafkatest.Gzip, kafkatest.Snappy, kafkatest.LZ4} {
			name := version.String() + "-" + codec.String()
			t.Run(name, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), kafkatest.Patience)
				defer cancel()
				conn := kafkatest.Dial(t, broker.Addr)
				topic := conn.CreateTopic(name, roundTripPartitions)
				task := trip{addr: broker.Addr, topic: name, codec: codec, messages: compressibleMessages()}
				exchangeWithOldSarama(ctx, t, task, version)
				checkStoredCodec(t, conn, topic, codec)
			})
		}
	}
}

// exchangeWithOldSarama has each client write half of the messages, and then both read them all.
func exchangeWithOldSarama(ctx context.Context, t *testing.T, task trip, version sarama.KafkaVersion) {
	config := sarama.NewConfig()
	config.Version, config.ApiVersionsRequest, config.Consumer.MaxWaitTime = version, false, 100*time.Millisecond
	config.Producer.Return.Successes, config.Producer.Partitioner = true, sarama.NewManualPartitioner
	config.Producer.Compression = sarama.CompressionCodec(task.codec.Attribute())
	config.Consumer.Fetch.Default = 10_000 // less than a batch
	compression, compresses := franzGoCodecs[task.codec]
	if !compresses {
		compression = kgo.NoCompression()
	}
	current, err := kgo.NewClient(kgo.SeedBrokers(task.addr), kgo.ConsumeTopics(task.topic),
		kgo.ProducerBatchCompression(compression), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, err)
	defer current.Close()

	// Message i goes to partition i%3 at offset i/3, and its time tells its number.
	timeOf := func(i int) time.Time { return time.UnixMilli(kafkatest.Timestamp + int64(i)) }
	var fromOld []*sarama.ProducerMessage
	var fromCurrent []*kgo.Record
	for i, m := range task.messages {
		if partition := int32(i % roundTripPartitions); i < len(task.messages)/2 {
			fromOld = append(fromOld, &sarama.ProducerMessage{
				Topic: task.topic, Partition: partition, Timestamp: timeOf(i), Key: sarama.StringEncoder(m.key), Value: sarama.StringEncoder(m.value),
			})
		} else {
			fromCurrent = append(fromCurrent, &kgo.Record{
				Topic: task.topic, Partition: partition, Timestamp: timeOf(i), Key: []byte(m.key), Value: []byte(m.value),
				Headers: []kgo.RecordHeader{{Key: headerKey, Value: []byte(headerValue)}},
			})
		}
	}
	producer, err := sarama.NewSyncProducer([]string{task.addr}, config)
	must(t, err)
	must(t, producer.SendMessages(fromOld))
	must(t, producer.Close())
	must(t, current.ProduceSync(ctx, fromCurrent...).FirstErr())

	check := func(reader string, i int, offset int64, key, value []byte, timestamp time.Time) {
		if offset != int64(i/roundTripPartitions) || task.messages[i] != (message{string(key), string(value)}) || !timestamp.Equal(timeOf(i)) {
			t.Fatalf("%s: message %d came at offset %d, with key %q and time %v", reader, i, offset, key, timestamp)
		}
	}
	var seen [roundTripPartitions]int
	for total := 0; total < len(task.messages); {
		fetches := current.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			check("franz-go", seen[r.Partition]*roundTripPartitions+int(r.Partition), r.Offset, r.Key, r.Value, r.Timestamp)
			seen[r.Partition]++
			total++
		}
	}
	consumer, err := sarama.NewConsumer([]string{task.addr}, config)
	must(t, err)
	defer func() { must(t, consumer.Close()) }()
	for partition := range roundTripPartitions {
		stream, err := consumer.ConsumePartition(task.topic, int32(partition), sarama.OffsetOldest)
		must(t, err)
		for i := partition; i < len(task.messages); i += roundTripPartitions {
			select {
			case m := <-stream.Messages():
				check("sarama", i, m.Offset, m.Key, m.Value, m.Timestamp)
			case <-ctx.Done():
				t.Fatalf("sarama did not get message %d", i)
			}
		}
		stream.AsyncClose()
	}
}
