package cli

import (
	"cmp"
	"net"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/hidden"
)

func clusterCommand() *cobra.Command {
	return parentCommand("cluster", "Inspect a cluster, move partitions, and add or remove nodes",
		clusterStatus(), clusterBalance(), clusterDrain(), clusterCordon(), clusterUncordon(), clusterReplicate(), clusterCancelMoves(),
		clusterWait(), clusterCheckCopies(), clusterElect(), clusterAddVoter(), clusterRemoveVoter(), clusterUnregister(), clusterFeatures(), clusterScrub(),
		clusterBackup(), clusterRecovery())
}

// cluster is the brokers and where the partitions are.
type cluster struct {
	ID         string                 `json:"cluster_id"`
	Brokers    []broker               `json:"brokers"`
	partitions []kadm.PartitionDetail // that this user may describe

	hidden           hidden.Partitions // the others
	hiddenAreCounted bool              // which Kafka does not do
	hiddenCheckErr   error             // why there may be partitions of unknown number and health
}

type broker struct {
	ID       int32  `json:"id"`
	Address  string `json:"address"`
	Rack     string `json:"rack"`
	Up       bool   `json:"up"` // it is unfenced, and answers
	Cordoned bool   `json:"cordoned"`
	Leaders  int    `json:"leaders"`
	Replicas int    `json:"replicas"`

	unfenced, ignoresCordons bool
}

func upOrDown(up bool) string {
	if up {
		return "up"
	}
	return "down"
}

func (b broker) state() string {
	if b.Cordoned {
		return "cordoned"
	}
	return upOrDown(b.Up)
}

// broker returns nil for one that is neither registered nor named by a partition.
func (c *cluster) broker(id int32) *broker {
	if i := slices.IndexFunc(c.Brokers, func(b broker) bool { return b.ID == id }); i >= 0 {
		return &c.Brokers[i]
	}
	return nil
}

// clusterByMetadata does not find out which brokers are up or cordoned.
func (s *session) clusterByMetadata() (*cluster, error) {
	request := kmsg.NewPtrDescribeClusterRequest()
	request.IncludeFencedBrokers = true
	hidden.Ask(request)
	response, err := request.RequestWith(s.ctx, s.client)
	if err != nil {
		return nil, about("brokers", err)
	}
	if err := aboutCode("brokers", response.ErrorCode, response.ErrorMessage); err != nil {
		return nil, err
	}
	topics, err := s.topics()
	if err != nil {
		return nil, err
	}
	c := &cluster{ID: response.ClusterID}
	c.hidden, c.hiddenAreCounted = hidden.In(response)
	for _, b := range response.Brokers {
		c.Brokers = append(c.Brokers, broker{ID: b.NodeID, Address: net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port))), Rack: orEmpty(b.Rack), unfenced: !b.IsFenced})
	}
	for _, topic := range topics.Sorted() {
		for _, partition := range topic.Partitions.Sorted() {
			c.partitions = append(c.partitions, partition)
			for _, id := range partition.Replicas {
				if c.broker(id) == nil {
					c.Brokers = append(c.Brokers, broker{ID: id})
				}
				c.broker(id).Replicas++
				if id == partition.Leader {
					c.broker(id).Leaders++
				}
			}
		}
	}
	slices.SortFunc(c.Brokers, func(a, b broker) int { return cmp.Compare(a.ID, b.ID) })
	return c, nil
}

// reassignments lists the partitions that are being moved.
func (s *session) reassignments() (kadm.TopicsSet, error) {
	request := kmsg.NewPtrListPartitionReassignmentsRequest() // kadm cannot ask for all.
	request.TimeoutMillis = s.timeoutMillis()
	response, err := request.RequestWith(s.ctx, s.client)
	if err != nil {
		return nil, about("reassignments", err)
	}
	var withMovePlanner kadm.TopicsSet
	for _, topic := range response.Topics {
		for _, partition := range topic.Partitions {
			withMovePlanner.Add(topic.Topic, partition.Partition)
		}
	}
	return withMovePlanner, aboutCode("reassignments", response.ErrorCode, response.ErrorMessage)
}

func sizeOf(set kadm.TopicsSet) (partitions int) {
	for _, members := range set {
		partitions += len(members)
	}
	return partitions
}
