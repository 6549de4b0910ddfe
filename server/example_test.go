package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/server"
)

// A broker on a free port, with a Kafka client that writes a record and reads it back.
func Example() {
	dir, err := os.MkdirTemp("", "millrace")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	broker, err := server.Start(server.Config{
		Settings: map[string]string{"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": dir, "admin.listener": ""},
		Logger:   slog.New(slog.DiscardHandler),
	})
	check(err)
	defer func() { check(broker.Close()) }()

	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Addr()), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("greetings"))
	check(err)
	defer client.Close()

	ctx := context.Background()
	check(client.ProduceSync(ctx, &kgo.Record{Topic: "greetings", Value: []byte("hello")}).FirstErr())
	client.PollFetches(ctx).EachRecord(func(record *kgo.Record) {
		fmt.Println(record.Offset, string(record.Value))
	})
	// Output: 0 hello
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
