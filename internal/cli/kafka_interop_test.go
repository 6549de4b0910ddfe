//go:build interop

package cli

import (
	"strings"
	"testing"

	"millrace/internal/kafkadist"
	"millrace/internal/kafkatest"
)

func TestAgainstKafka(t *testing.T) {
	dist, err := kafkadist.Obtain(t.Context(), kafkadist.Options{})
	must(t, err)
	authorizer, class, _ := strings.Cut(kafkatest.StandardAuthorizer, "=")
	kafka, err := dist.StartCluster(t.Context(), 2, kafkadist.BrokerOptions{Dir: t.TempDir(), Settings: map[string]string{
		authorizer: class, "super.users": "User:ANONYMOUS", "group.initial.rebalance.delay.ms": "0", "default.replication.factor": "1",
		"offsets.topic.num.partitions": "1", "offsets.topic.replication.factor": "1",
		"transaction.state.log.num.partitions": "1", "transaction.state.log.replication.factor": "1", "transaction.state.log.min.isr": "1",
	}})
	must(t, err)
	t.Cleanup(func() { must(t, kafka.Close()) })
	s := at(t, kafka.Running()[0].Addr)

	s.run("topic create moved -p 4")
	s.reading("kept\n").run("produce moved")
	s.run("cluster drain 2 --yes --throttle 10MiB")
	s.awaitReplicas(4, 0)
	kafkatest.Eventually(t, "no throttle is left", func() bool { return s.throttles("moved") == 0 })
	s.fails("cluster unregister 2 --yes", "stop it first")
	s.run("cluster balance --yes")
	s.awaitReplicas(2, 2)
	s.run("cluster replicate --replicas 2 --yes")
	s.awaitReplicas(4, 4)
	s.run("cluster wait --max-wait 30s")
	s.prints("cluster elect", "Elected 0 leaders.\n")
	s.run("cluster cancel-moves --yes")
	s.prints("consume moved --to-end", "kept\n")
	runScenarios(t, s)
}
