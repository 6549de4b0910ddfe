package cli

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"millrace/internal/kafka/scrubbing"
)

func clusterScrub() *cobra.Command {
	var start, wait bool
	command := &cobra.Command{
		Use: "scrub [BROKER...]", Short: "Show how far the check of the stored data has come, and what it has found and repaired",
		Args: takes(0, many), ValidArgsFunction: completing(many, brokerIDs),
		RunE: connected(func(s *session, args []string) error {
			ids, unasked, err := s.brokersToScrub(args)
			if err != nil {
				return err
			}
			tag := scrubbing.ShowTag
			if start {
				tag = scrubbing.StartTag
			}
			folders, err := s.askScrubbers(ids, tag)
			if wait && err == nil {
				folders, err = s.awaitPasses(ids, folders)
			}
			if len(folders) == 0 && err != nil {
				return err
			}
			return errors.Join(s.show(map[string][]scrubbedFolder{"folders": folders}, scrubTables(folders)...), err, unasked, remainingDamage(folders))
		}),
	}
	command.Flags().BoolVar(&start, "start", false, "start a pass now, from the beginning")
	command.Flags().BoolVar(&wait, "wait", false, "wait until the passes that are under way have ended")
	return command
}

// scrubbedFolder is a data folder of a broker.
type scrubbedFolder struct {
	Broker int32 `json:"broker"`
	scrubbing.Folder
}

// brokersToScrub returns those that are named, or else all, as far as they run. unasked names the others.
func (s *session) brokersToScrub(names []string) (ids []int32, unasked, _ error) {
	c, err := s.cluster()
	if err != nil {
		return nil, nil, err
	}
	named, err := c.brokersNamed(names)
	if err != nil {
		return nil, nil, err
	}
	for _, b := range c.Brokers {
		switch {
		case len(named) > 0 && !slices.Contains(named, b.ID):
		case b.Up:
			ids = append(ids, b.ID)
		default:
			unasked = errors.Join(unasked, fmt.Errorf("broker %d is down", b.ID))
		}
	}
	return ids, unasked, nil
}

// askScrubbers returns the folders of the brokers that answer, even with an error.
func (s *session) askScrubbers(ids []int32, tag scrubbing.Tag) (all []scrubbedFolder, failures error) {
	all = []scrubbedFolder{}
	for _, id := range ids {
		var folders []scrubbing.Folder
		subject := fmt.Sprintf("scrubbing on broker %d", id)
		response, err := scrubbing.NewRequest(tag, nil).RequestWith(s.ctx, s.client.Broker(int(id)))
		if err = about(subject, err); err == nil {
			err = aboutCode(subject, response.ErrorCode, nil)
		}
		if err == nil {
			err = about(subject, scrubbing.ReadAnswer(response, &folders))
		}
		failures = errors.Join(failures, err)
		for _, f := range folders {
			all = append(all, scrubbedFolder{id, f})
		}
	}
	return all, failures
}

func (s *session) awaitPasses(ids []int32, before []scrubbedFolder) (folders []scrubbedFolder, err error) {
	line := s.newProgress()
	defer line.end()
	for folders = before; err == nil; folders, err = s.askScrubbers(ids, scrubbing.ShowTag) {
		var running int
		var doneBytes, totalBytes int64
		for _, f := range folders {
			hasNotEndedSince := func(b scrubbedFolder) bool { return b.Broker == f.Broker && b.Dir == f.Dir && b.Ended.Equal(f.Ended) }
			if f.Running && slices.ContainsFunc(before, hasNotEndedSince) {
				running++
			}
			doneBytes, totalBytes = doneBytes+f.DoneBytes, totalBytes+f.TotalBytes
		}
		if running == 0 {
			return folders, nil
		}
		line.update(fmt.Sprintf("Scrubbing %s: %s of %s", counted(running, "folder"), bytesText(doneBytes), bytesText(totalBytes)))
		if interrupted := pause(s.ctx); interrupted {
			return folders, s.ctx.Err()
		}
	}
	return folders, err
}

func scrubTables(folders []scrubbedFolder) []table {
	progress := table{{"BROKER", "FOLDER", "PASS", "LAST COMPLETE", "FOUND", "REPAIRED", "UNREPAIRED", "UNREADABLE OFFSETS"}}
	findings := table{{"TIME", "BROKER", "PARTITION", "FILE", "OFFSETS", "OUTCOME", "PROBLEM", "DETAIL"}}
	for _, f := range folders {
		pass := "idle"
		if f.Running {
			pass = fmt.Sprintf("%s of %s", bytesText(f.DoneBytes), bytesText(f.TotalBytes))
		}
		progress.add(f.Broker, f.Dir, pass, timeText(f.Ended), f.Found, f.Repaired, f.Unrepaired, f.UnreadableOffsets)
		for _, found := range f.Findings {
			findings.add(timeText(found.Time), f.Broker, partitionName(found.Topic, found.Partition), found.File, found.Offsets(), found.Outcome, found.Problem, found.Detail)
		}
	}
	if len(findings) == 1 {
		return []table{progress}
	}
	return []table{progress, findings}
}

func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func remainingDamage(folders []scrubbedFolder) (err error) {
	for _, f := range folders {
		if f.Unrepaired > 0 {
			err = errors.Join(err, fmt.Errorf("broker %d has %s that it has not repaired", f.Broker, counted(f.Unrepaired, "finding")))
		}
		if f.UnreadableOffsets > 0 {
			err = errors.Join(err, fmt.Errorf("broker %d has %s that no replica could read", f.Broker, counted(f.UnreadableOffsets, "offset")))
		}
	}
	return err
}
