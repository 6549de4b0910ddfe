package doctor

import (
	"slices"
	"strings"
	"testing"

	"millrace/internal/config"
)

func TestReplicasOfNewTopics(t *testing.T) {
	const inCluster = "process.roles=broker controller.quorum.voters=2@127.0.0.1:9093 controller.listener.names=CONTROLLER "
	for _, c := range []struct {
		settings string
		status   Status
		text     string
	}{
		{inCluster, OK, "3, or as many as there are brokers; needed in sync: 2 with three replicas"},
		{inCluster + "default.replication.factor=5 min.insync.replicas=3", OK, "topic: 5; needed in sync: 3"},
		{inCluster + "default.replication.factor=1", Warning, "remove default.replication.factor=1"},
		{inCluster + "min.insync.replicas=1", Warning, "remove min.insync.replicas=1"},
		{inCluster + "offsets.topic.replication.factor=1", Warning, "remove offsets.topic.replication.factor=1"},
		{inCluster + "transaction.state.log.replication.factor=1", Warning, "remove transaction.state.log.replication.factor=1"},
		{"default.replication.factor=1 min.insync.replicas=1", OK, "topic: 1; needed in sync: 1"},
	} {
		overrides := map[string]string{"log.dirs": t.TempDir()}
		for setting := range strings.FieldsSeq(c.settings) {
			name, value, _ := strings.Cut(setting, "=")
			overrides[name] = value
		}
		findings := Examine(config.Sources{Overrides: overrides})
		if !slices.ContainsFunc(findings, func(f Finding) bool {
			return f.Check == "replicas" && f.Status == c.status && strings.Contains(f.Detail+f.Remedy, c.text)
		}) {
			t.Errorf("with %s: got %+v, want a finding %q that says %q", c.settings, findings, c.status, c.text)
		}
	}
}
