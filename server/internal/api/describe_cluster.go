package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/auth/acl"
	"millrace/internal/kafka/errcode"
	"millrace/internal/kafka/hidden"
	"millrace/internal/state/metadata"
	"millrace/server/internal/authz"
)

// Version 1 says which kind of endpoint is wanted, and 2 can include fenced brokers.
var describeClusterAPI = api{
	key: kmsg.DescribeCluster, minVersion: 0, maxVersion: 2, start: control(answerDescribeCluster),
	rule: anyone.noting("The authorized operations need Describe on the cluster, and a backup needs Alter and ClusterAction."),
}

const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func answerDescribeCluster(c *call, request *kmsg.DescribeClusterRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.DescribeClusterResponse)
	response.EndpointType, response.ControllerID = brokerEndpoints, -1
	if err := checkEndpointType(request); err != nil {
		response.ErrorCode, response.ErrorMessage = describe(err)
		return response
	}
	view := c.view()
	response.ClusterID, response.ControllerID = c.ClusterID, view.controllerID(c.Settings.NodeID)
	for _, b := range view.Brokers() {
		if endpoint := view.endpoint(&b); endpoint != nil && (!b.Fenced || request.IncludeFencedBrokers) {
			response.Brokers = append(response.Brokers, kmsg.DescribeClusterResponseBroker{
				NodeID: b.ID, Host: endpoint.Host, Port: endpoint.Port, Rack: nullableRack(&b), IsFenced: b.Fenced,
			})
		}
	}
	if request.IncludeClusterAuthorizedOperations {
		response.ClusterAuthorizedOperations = c.clusterOperations()
	}
	if hidden.IsAsked(request) && c.holds(authz.DescribeCluster, acl.ClusterName) {
		hidden.Answer(response, c.hiddenPartitions(view))
	}
	response.ErrorCode, response.ErrorMessage = describe(c.answerRecoveryQuestions(request, response))
	return response
}

// hiddenPartitions counts what Metadata would leave out for this user.
func (c *call) hiddenPartitions(view clusterView) (counts hidden.Partitions) {
	for _, t := range view.Topics() {
		if c.holds(authz.DescribeTopic, t.Name) {
			continue
		}
		for i := range t.Partitions {
			p := &t.Partitions[i]
			counts.Count++
			if view.leader(p) == metadata.NoLeader {
				counts.Offline++
			}
			if len(p.ISR) < len(p.Replicas) {
				counts.UnderReplicated++
			}
		}
	}
	return counts
}

func checkEndpointType(request *kmsg.DescribeClusterRequest) error {
	switch {
	case request.Version == 0 || request.EndpointType == brokerEndpoints:
		return nil
	case request.EndpointType == controllerEndpoints:
		return errcode.Errorf(errcode.MismatchedEndpointType, "this is a broker's listener; use it as a bootstrap server, not as a bootstrap controller")
	}
	return errcode.Errorf(errcode.UnsupportedEndpointType, "there is no endpoint type %d", request.EndpointType)
}
