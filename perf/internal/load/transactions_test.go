package load

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"millrace/perf/internal/wire"
	"millrace/server"
)

// startTransactor returns a producer on a real broker, as the mock has no transactions.
func startTransactor(t *testing.T) *transactor {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	broker, err := server.Start(server.Config{Logger: slog.New(slog.DiscardHandler), Settings: map[string]string{
		"listeners": "PLAINTEXT://127.0.0.1:0", "log.dirs": t.TempDir(), "admin.listener": "", "transaction.state.log.num.partitions": "1",
	}})
	must(err)
	t.Cleanup(func() { must(broker.Close()) })
	cluster, err := Connect(t.Context(), broker.Addr())
	must(err)
	t.Cleanup(cluster.Close)
	topic, err := cluster.CreateTopic(t.Context(), 2)
	must(err)
	producer := Transactions{Batch: wire.SingleRecord(10), Producers: 1, Width: 2}.assignPartitions(topic)[0]
	must(producer.start(t.Context()))
	must(producer.first(t.Context()))
	return producer
}

func TestOnlyWhatWasCommittedPassesTheReadBack(t *testing.T) {
	p := startTransactor(t)
	expect := func(ctx context.Context, all []written, batch wire.Batch, want string) {
		t.Helper()
		if err := p.topic.verifyCommitted(ctx, all, batch); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	expect(t.Context(), p.written, p.batch, "")
	expect(t.Context(), p.written, wire.SingleRecord(10), "not the next one committed")
	moved := p.written[0]
	moved.offset++
	expect(t.Context(), []written{moved, p.written[1]}, p.batch, "not the next one committed")

	if err := p.write(t.Context()); err != nil {
		t.Fatal(err)
	}
	brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	expect(brief, p.written, p.batch, "of 4 committed records cannot be read")
	if err := p.commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	expect(t.Context(), p.written, p.batch, "")
}

func TestPacedTransactionsKeepToTheirSchedule(t *testing.T) {
	topic, err := startTransactor(t).topic.cluster.CreateTopic(t.Context(), 2)
	if err != nil {
		t.Fatal(err)
	}
	paced := Transactions{Batch: wire.SingleRecord(10), Producers: 2, Width: 2, Rate: 50}
	sample, err := paced.Run(t.Context(), topic, Window{Duration: 200 * time.Millisecond, MaxBytes: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	// A slow machine may commit fewer than are due, but none may begin early.
	if sample.Batches > 10 || sample.Elapsed < paced.dueAfter(int(sample.Batches)-1) {
		t.Errorf("%d transactions took %v, at 50 a second for 200 ms", sample.Batches, sample.Elapsed)
	}

	start := time.Now().Add(-time.Second)
	begun, err := paced.awaitTurn(t.Context(), start, 5)
	if err != nil || begun.Sub(start) != 100*time.Millisecond {
		t.Errorf("a late transaction is timed from %v after the start, with error %v; it was due after 100ms", begun.Sub(start), err)
	}
}
