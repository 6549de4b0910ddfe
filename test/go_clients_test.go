package test

import (
	"context"
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/internal/kafkatest"
)

func TestRoundTripWithFranzGo(t *testing.T) { testRoundTrips(t, franzGoTrip, kafkatest.Snappy) }

func TestRoundTripWithSarama(t *testing.T) { testRoundTrips(t, saramaTrip, kafkatest.None) }

func TestRoundTripWithKafkaGo(t *testing.T) { testRoundTrips(t, kafkaGoTrip, kafkatest.None) }

var franzGoCodecs = map[kafkatest.Codec]kgo.CompressionCodec{
	kafkatest.Gzip:   kgo.GzipCompression(),
	kafkatest.Snappy: kgo.SnappyCompression(),
	kafkatest.LZ4:    kgo.Lz4Compression(),
	kafkatest.Zstd:   kgo.ZstdCompression(),
}

func franzGoTrip(ctx context.Context, t *testing.T, task trip) []delivery {
	options := []kgo.Opt{kgo.SeedBrokers(task.addr)}
	if task.codec != clientsDefault {
		options = append(options, kgo.ProducerBatchCompression(franzGoCodecs[task.codec]))
	}
	producer, err := kgo.NewClient(options...)
	must(t, err)
	defer producer.Close()
	var records []*kgo.Record
	for _, m := range task.messages {
		record := kgo.KeyStringRecord(m.key, m.value)
		record.Topic, record.Headers = task.topic, []kgo.RecordHeader{{Key: headerKey, Value: []byte(headerValue)}}
		records = append(records, record)
	}
	must(t, producer.ProduceSync(ctx, records...).FirstErr())

	starts := map[int32]kgo.Offset{}
	for partition := range int32(roundTripPartitions) {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	consumer, err := kgo.NewClient(kgo.SeedBrokers(task.addr), kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{task.topic: starts}))
	must(t, err)
	defer consumer.Close()
	var deliveries []delivery
	for len(deliveries) < len(task.messages) {
		fetches := consumer.PollFetches(ctx)
		must(t, fetches.Err())
		for r := range fetches.RecordsAll() {
			headers := joinHeaders(r.Headers, func(h kgo.RecordHeader) (string, []byte) { return h.Key, h.Value })
			deliveries = append(deliveries, delivery{message{string(r.Key), string(r.Value)}, r.Partition, r.Offset, headers})
		}
	}
	return deliveries
}

func saramaTrip(ctx context.Context, t *testing.T, task trip) []delivery {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true // a SyncProducer insists on it
	config.Producer.Compression = sarama.CompressionCodec(task.codec.Attribute())
	producer, err := sarama.NewSyncProducer([]string{task.addr}, config)
	must(t, err)
	var messages []*sarama.ProducerMessage
	for _, m := range task.messages {
		messages = append(messages, &sarama.ProducerMessage{
			Topic:   task.topic,
			Key:     sarama.StringEncoder(m.key),
			Value:   sarama.StringEncoder(m.value),
			Headers: []sarama.RecordHeader{{Key: []byte(headerKey), Value: []byte(headerValue)}},
		})
	}
	must(t, producer.SendMessages(messages))
	must(t, producer.Close())

	consumer, err := sarama.NewConsumer([]string{task.addr}, sarama.NewConfig())
	must(t, err)
	defer func() { must(t, consumer.Close()) }()
	return readEachPartition(ctx, t, len(task.messages), func(ctx context.Context, partition int32, out chan<- delivery) error {
		stream, err := consumer.ConsumePartition(task.topic, partition, sarama.OffsetOldest)
		if err != nil {
			return err
		}
		context.AfterFunc(ctx, stream.AsyncClose)
		for m := range stream.Messages() {
			headers := joinHeaders(m.Headers, func(h *sarama.RecordHeader) (string, []byte) { return string(h.Key), h.Value })
			out <- delivery{message{string(m.Key), string(m.Value)}, m.Partition, m.Offset, headers}
		}
		return nil
	})
}

func kafkaGoTrip(ctx context.Context, t *testing.T, task trip) []delivery {
	// The default transport is shared by the process, and would not know the new topic for some seconds.
	transport := &kafkago.Transport{}
	defer transport.CloseIdleConnections()
	writer := &kafkago.Writer{
		Addr:        kafkago.TCP(task.addr),
		Topic:       task.topic,
		Transport:   transport,
		Compression: kafkago.Compression(task.codec.Attribute()),
	}
	var messages []kafkago.Message
	for _, m := range task.messages {
		headers := []kafkago.Header{{Key: headerKey, Value: []byte(headerValue)}}
		messages = append(messages, kafkago.Message{Key: []byte(m.key), Value: []byte(m.value), Headers: headers})
	}
	must(t, writer.WriteMessages(ctx, messages...))
	must(t, writer.Close())

	return readEachPartition(ctx, t, len(task.messages), func(ctx context.Context, partition int32, out chan<- delivery) error {
		reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{task.addr}, Topic: task.topic, Partition: int(partition)})
		// Close sits out the reader's last long poll, ten seconds, so the test does not wait for it.
		context.AfterFunc(ctx, func() { _ = reader.Close() })
		for {
			m, err := reader.ReadMessage(ctx)
			if err != nil {
				return err
			}
			headers := joinHeaders(m.Headers, func(h kafkago.Header) (string, []byte) { return h.Key, h.Value })
			out <- delivery{message{string(m.Key), string(m.Value)}, int32(m.Partition), m.Offset, headers}
		}
	})
}

// readEachPartition runs read for all partitions at once, and ends their context after count deliveries.
func readEachPartition(
	ctx context.Context, t *testing.T, count int, read func(ctx context.Context, partition int32, out chan<- delivery) error,
) []delivery {
	t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, ended := make(chan delivery, count), make(chan error, roundTripPartitions)
	for partition := range int32(roundTripPartitions) {
		go func() { ended <- read(ctx, partition, out) }()
	}
	var deliveries []delivery
	for len(deliveries) < count {
		select {
		case d := <-out:
			deliveries = append(deliveries, d)
		case err := <-ended:
			t.Fatalf("a consumer ended after %d of %d messages: %v", len(deliveries), count, err)
		}
	}
	return deliveries
}
