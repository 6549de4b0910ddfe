package api

import (
	"context"
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/controller/backup"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
)

// confirmationTimeout is how long a backup waits for the quorum, before it makes do with this broker's copy of the metadata.
const confirmationTimeout = 3 * time.Second

// answerRecoveryQuestions answers the private fields with which DescribeCluster asks for a backup, or how far a recovery has come.
func (c *call) answerRecoveryQuestions(request *kmsg.DescribeClusterRequest, response *kmsg.DescribeClusterResponse) error {
	for question, answer := range map[backup.Question]func() ([]byte, error){backup.ForBackup: c.takeBackup, backup.ForProgress: c.describeRecovery} {
		if !question.IsIn(request) {
			continue
		}
		content, err := answer()
		if err != nil {
			return err
		}
		question.Answer(response, content)
	}
	return nil
}

func (c *call) takeBackup() ([]byte, error) {
	if err := c.requireRightsToBackup(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(c.ctx, confirmationTimeout)
	defer cancel()
	_, err := c.Quorum.CurrentImage(ctx)
	origin := backup.Origin{Cluster: c.ClusterID, Broker: c.Settings.NodeID, Taken: time.Now().UTC(), Confirmed: err == nil}
	return backup.Backup{Origin: origin, Image: c.Metadata.Image()}.Encode()
}

// requireRightsToBackup admits only a client that could set every password and act as a node, since a backup has all users' keys.
func (c *call) requireRightsToBackup() error {
	if err := c.requireOnCluster(authz.AlterCluster); err != nil {
		return err
	}
	if err := c.requireOnCluster(authz.ClusterAction); err != nil {
		return err
	}
	if !c.rules().MayManageUsers(c.identity.Client, c.identity.Link) {
		return errcode.Errorf(errcode.ClusterAuthorizationFailed, "a backup holds the users' keys, so only those who may manage users can take one")
	}
	return nil
}

func (c *call) describeRecovery() ([]byte, error) {
	if err := c.requireOnCluster(authz.DescribeCluster); err != nil {
		return nil, err
	}
	return json.Marshal(backup.ProgressOf(c.Metadata.Image(), func(topic string) bool { return c.holds(authz.DescribeTopic, topic) }))
}
