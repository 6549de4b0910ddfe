package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/controller/backup"
	"millrace/internal/state/metadata"
)

func clusterRecovery() *cobra.Command {
	var giveUp []int32
	var finish bool
	command := destructive(&cobra.Command{
		Use: "recovery", Short: "Show or finish what is left to do after millrace recover", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connected(func(s *session, _ []string) error {
			// One broker for all requests, as it shows a change by the time that it answers.
			broker, err := s.anyAnsweringBroker()
			if err != nil {
				return err
			}
			progress, err := s.recoveryProgress(broker)
			switch {
			case err != nil:
				return err
			case len(giveUp) > 0:
				err = s.giveUpBrokers(broker, progress, giveUp)
			case finish:
				err = s.finishRecovery(broker, progress)
			}
			if err != nil {
				return err
			}
			progress, err = s.recoveryProgress(broker)
			if err != nil {
				return err
			}
			return s.show(progress, progressTables(progress)...)
		}),
	})
	command.Flags().Int32SliceVar(&giveUp, "give-up", nil, "stop waiting for these `brokers`, and lose the records that only they have")
	command.Flags().BoolVar(&finish, "finish", false, "let retention and compaction remove records again, once the settings are right")
	command.MarkFlagsMutuallyExclusive("give-up", "finish")
	return command
}

func (s *session) anyAnsweringBroker() (id int32, err error) {
	listed, err := s.admin.BrokerMetadata(s.ctx)
	if err != nil {
		return 0, about("brokers", err)
	}
	for _, b := range listed.Brokers {
		if _, err := s.apiVersions(b.NodeID); err == nil {
			return b.NodeID, nil
		}
	}
	return 0, errors.New("recovery: no broker answers")
}

func (s *session) recoveryProgress(broker int32) (progress backup.Progress, err error) {
	answer, err := s.ask(s.client.Broker(int(broker)), backup.ForProgress)
	if err == nil {
		err = json.Unmarshal(answer, &progress)
	}
	if err != nil {
		return progress, fmt.Errorf("recovery: %w", err)
	}
	return progress, nil
}

func (s *session) giveUpBrokers(broker int32, progress backup.Progress, lost []int32) error {
	for _, id := range lost {
		if !slices.Contains(progress.Awaited, id) {
			return fmt.Errorf("the recovery does not wait for broker %d", id)
		}
	}
	if err := s.confirm(fmt.Sprintf("elect leaders without the brokers %s, and lose the records that only they have", cellText(lost))); err != nil {
		return err
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(lost))) {
		request := kmsg.NewPtrUnregisterBrokerRequest()
		request.BrokerID = id
		response, err := request.RequestWith(s.ctx, s.client.Broker(int(broker)))
		if err != nil {
			return about(fmt.Sprint("broker ", id), err)
		}
		if err := aboutCode(fmt.Sprint("broker ", id), response.ErrorCode, response.ErrorMessage); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) finishRecovery(broker int32, progress backup.Progress) error {
	switch {
	case progress.Recovered.IsZero() || progress.Finished:
		return nil
	case len(progress.Awaited) > 0:
		return fmt.Errorf("the recovery waits for the brokers %s; start them, or name them in --give-up", cellText(progress.Awaited))
	}
	if err := s.confirm("let retention and compaction remove records, by the settings as they are now"); err != nil {
		return err
	}
	response, err := s.updateFeature(broker, metadata.RecoveryFeature, 0, false)
	if err != nil {
		return about("recovery", err)
	}
	return aboutCode("recovery", response.ErrorCode, response.ErrorMessage)
}

func progressTables(progress backup.Progress) []table {
	if progress.Recovered.IsZero() {
		return []table{sentence("The cluster's metadata has never been recovered.")}
	}
	state := "unfinished: retention and compaction are paused until --finish"
	if progress.Finished {
		state = "finished"
	}
	summary := table{{"Recovered", progress.Recovered.Format(time.RFC3339)}, {"State", state}}
	if len(progress.Awaited) > 0 {
		summary.add("Waiting for", fmt.Sprintf("brokers %s: start them, or name them in --give-up", cellText(progress.Awaited)))
	}
	summary.add("Without a leader", counted(progress.Leaderless, "partition"))
	topics := table{{"TOPIC", "NEEDS"}}
	for _, name := range progress.Adopted {
		topics.add(name, "its settings and its replica count checked; it was found on the brokers' disks")
	}
	for _, t := range progress.Unheld {
		topics.add(t.Topic, fmt.Sprintf("deleting, or an unclean election; no broker has its partitions %s", cellText(t.Indexes)))
	}
	for _, t := range progress.Incomplete {
		topics.add(t.Topic, fmt.Sprintf("a missing replica back, or an unclean election; its partitions %s may lack records", cellText(t.Indexes)))
	}
	if len(topics) == 1 {
		return []table{summary}
	}
	return []table{summary, topics}
}
