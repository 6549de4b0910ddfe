package doctor

import (
	"fmt"

	"millrace/internal/config"
)

// judgeReplicas says what a broker's settings give a new topic. What the running cluster adds to them, only it can tell.
func judgeReplicas(settings *config.Broker) Finding {
	replicas, inSync := "3, or as many as there are brokers", "2 with three replicas or more, else 1"
	if settings.DefaultReplicationFactor > 0 {
		replicas = fmt.Sprint(settings.DefaultReplicationFactor)
	}
	if settings.MinInsyncReplicas > 0 {
		inSync = fmt.Sprint(settings.MinInsyncReplicas)
	}
	finding := Finding{Check: "replicas", Status: OK, Detail: fmt.Sprintf("for a new topic: %s; needed in sync: %s", replicas, inSync)}
	switch isStandalone := len(settings.Controllers) == 0; {
	case isStandalone:
	case settings.DefaultReplicationFactor == 1:
		finding.Status, finding.Remedy = Warning, "remove default.replication.factor=1, or one dead disk loses such a topic"
	case settings.MinInsyncReplicas == 1:
		finding.Status, finding.Remedy = Warning, "remove min.insync.replicas=1, or a record may be acknowledged while only one disk has it"
	case settings.Groups.Topic.ReplicationFactor == 1: // Kafka's file for a single node has this line and the next.
		finding.Status, finding.Remedy = Warning, "remove offsets.topic.replication.factor=1, or one dead disk loses committed offsets"
	case settings.Transactions.Topic.ReplicationFactor == 1:
		finding.Status, finding.Remedy = Warning, "remove transaction.state.log.replication.factor=1, or one dead disk loses the state of transactions"
	}
	return finding
}
