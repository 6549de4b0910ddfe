package inspect_test

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"

	"millrace/cmd/millrace/internal/inspect"
	"millrace/internal/kafkatest"
	"millrace/server"
)

func TestVerifyFindsEachLoss(t *testing.T) {
	dir := t.TempDir()
	broker, err := server.Start(server.Config{
		Settings: map[string]string{"log.dirs": dir, "listeners": "PLAINTEXT://127.0.0.1:0", "admin.listener": ""}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = broker.Close() })
	kafkatest.Dial(t, broker.Addr()).CreateTopicToInjure("t", int32(len(kafkatest.Injuries)))
	if err := broker.Close(); err != nil {
		t.Fatal(err)
	}

	if totals, err := inspect.Verify([]string{dir}, func(inspect.Finding) {}); err != nil || totals.Damaged > 0 {
		t.Fatalf("before any injury: %+v, %v", totals, err)
	}
	damaged := 0
	for partition, injury := range kafkatest.Injuries {
		if err := injury.Injure(filepath.Join(dir, fmt.Sprint("t-", partition))); err != nil {
			t.Fatal(err)
		}
		totals, err := inspect.Verify([]string{dir}, func(inspect.Finding) {})
		if err != nil || totals.Damaged <= damaged {
			t.Errorf("%s: it finds nothing more: %+v, %v", injury.Name, totals, err)
		}
		damaged = totals.Damaged
	}
}
