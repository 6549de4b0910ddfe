package quorum

import (
	"testing"

	"github.com/hashicorp/raft"
)

func TestMessagesThatRaftWouldPanicAtAreKeptFromIt(t *testing.T) {
	entries := func(logs ...*raft.Log) *raft.AppendEntriesRequest {
		return &raft.AppendEntriesRequest{PrevLogEntry: 4, Entries: logs}
	}
	configuration := raft.EncodeConfiguration(raft.Configuration{})
	if !isWellFormed(entries(&raft.Log{Index: 5}, &raft.Log{Index: 6, Type: raft.LogConfiguration, Data: configuration})) {
		t.Error("sound entries were refused")
	}
	for name, message := range map[string]any{
		"a missing entry":        entries(nil),
		"a gap":                  entries(&raft.Log{Index: 6}),
		"an unknown type":        entries(&raft.Log{Index: 5, Type: 99}),
		"a torn configuration":   entries(&raft.Log{Index: 5, Type: raft.LogConfiguration, Data: configuration[:2]}),
		"a snapshot without one": &raft.InstallSnapshotRequest{},
	} {
		if isWellFormed(message) {
			t.Errorf("%s was let through", name)
		}
	}
}
