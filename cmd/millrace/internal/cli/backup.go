package cli

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/controller/backup"
	"millrace/internal/state/metadata"
)

func clusterBackup() *cobra.Command {
	return &cobra.Command{
		Use: "backup FILE", Short: "Save the cluster's metadata, for millrace recover", Args: takes(1, 1),
		Long: `Save the cluster's metadata to a file: its topics, settings, users, ACLs and quotas, but no records.
The file holds the users' keys, so only its owner can read it.

If the controller quorum is down, the command saves the latest metadata that a running broker has.`,
		RunE: connected(func(s *session, args []string) error {
			b, err := s.takeBackup()
			if err != nil {
				return err
			}
			if err := backup.Write(args[0], b); err != nil {
				return err
			}
			result := struct {
				backup.Origin
				contents
			}{b.Origin, contentsOf(b.Image)}
			closing := sentence("Saved %v to %s.", result.contents, args[0])
			if !b.Confirmed {
				closing.add(fmt.Sprintf("The quorum does not answer, so this is what broker %d had last heard.", b.Broker))
			}
			return s.show(result, closing)
		}),
	}
}

// contents counts what a copy of the metadata holds.
type contents struct {
	Topics     int `json:"topics"`
	Partitions int `json:"partitions"`
	Users      int `json:"users"`
	ACLs       int `json:"acls"`
}

func contentsOf(image *metadata.Image) contents {
	users := make(map[string]bool)
	for _, credential := range image.Credentials().All() {
		users[credential.User] = true
	}
	return contents{len(image.Topics()), image.PartitionCount(), len(users), len(image.Access().ACLs.Entries())}
}

func (c contents) String() string {
	return fmt.Sprintf("%s with %s, %s and %s",
		counted(c.Topics, "topic"), counted(c.Partitions, "partition"), counted(c.Users, "user"), counted(c.ACLs, "ACL"))
}

// takeBackup returns one that the quorum has confirmed, or else the latest that any broker has.
func (s *session) takeBackup() (latest backup.Backup, err error) {
	const confirmationTime = 5 * time.Second // a broker waits for the quorum for less
	client, err := s.newClient(kgo.BrokerMaxReadBytes(backup.MaxBytes), kgo.RequestTimeoutOverhead(s.timeout+confirmationTime))
	if err != nil {
		return latest, err
	}
	defer client.Close()
	brokers := s.brokersToAsk(client)
	backups, errs := make([]backup.Backup, len(brokers)), make([]error, len(brokers))
	backups[0], errs[0] = s.backupFrom(brokers[0])
	if !backups[0].Confirmed {
		var asking sync.WaitGroup
		for i := 1; i < len(brokers); i++ {
			asking.Go(func() { backups[i], errs[i] = s.backupFrom(brokers[i]) })
		}
		asking.Wait()
	}
	for _, b := range backups {
		isBetter := b.Image != nil && (latest.Image == nil || b.Confirmed || b.Image.Index() > latest.Image.Index())
		if isBetter && !latest.Confirmed {
			latest = b
		}
	}
	if latest.Image == nil {
		return latest, errors.Join(errs...)
	}
	return latest, nil
}

func (s *session) backupFrom(broker *kgo.Broker) (b backup.Backup, err error) {
	content, err := s.ask(broker, backup.ForBackup)
	if err == nil {
		b, err = backup.Decode(content)
	}
	if err != nil {
		return backup.Backup{}, fmt.Errorf("backup: %w", err)
	}
	return b, nil
}

// brokersToAsk has the bootstrap brokers too, since one that is cut off from the quorum may not know who else is running.
func (s *session) brokersToAsk(client *kgo.Client) []*kgo.Broker {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{}
	_, _ = request.RequestWith(s.ctx, client) // A failure shows at the next request.
	return append(client.SeedBrokers(), client.DiscoveredBrokers()...)
}

// ask returns a broker's answer to one of millrace's own questions.
func (s *session) ask(broker kmsg.Requestor, question backup.Question) ([]byte, error) {
	request := kmsg.NewPtrDescribeClusterRequest()
	question.Ask(request)
	response, err := request.RequestWith(s.ctx, broker)
	if err != nil {
		return nil, err
	}
	if err := aboutCode("cluster", response.ErrorCode, response.ErrorMessage); err != nil {
		return nil, err
	}
	answer, answered := question.AnswerIn(response)
	if !answered {
		return nil, errors.New("the broker is Apache Kafka, or a release of millrace without backups")
	}
	return answer, nil
}
