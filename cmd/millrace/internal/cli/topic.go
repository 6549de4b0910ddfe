package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func topicCommand() *cobra.Command {
	return parentCommand("topic", "Create, inspect, change and delete topics",
		topicCreate(), topicList(), topicDescribe(), topicAlter(), topicAddPartitions(), topicDelete(), topicDeleteRecords())
}

type topicSummary struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	Replicas   int    `json:"replicas"`
}

func summaryOf(topic kadm.TopicDetail) topicSummary {
	return topicSummary{topic.Topic, len(topic.Partitions), len(topic.Partitions[0].Replicas)}
}

// byName orders answers about topics. Their own Sorted goes by id, which is random.
func byName[Result any](results map[string]Result) (sorted []Result) {
	for _, name := range slices.Sorted(maps.Keys(results)) {
		sorted = append(sorted, results[name])
	}
	return sorted
}

func topicCreate() *cobra.Command {
	var partitions int32
	var replicas int16
	var settings pairs
	command := &cobra.Command{
		Use: "create TOPIC...", Short: "Create topics", Args: takes(1, many), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: requirePositive("partitions", "replicas"),
		RunE: connected(func(s *session, names []string) error {
			configs := map[string]*string{}
			for _, setting := range settings {
				configs[setting.name] = &setting.value
			}
			results, err := s.admin.CreateTopics(s.ctx, cmp.Or(partitions, -1), cmp.Or(replicas, -1), configs, names...)
			if err != nil {
				return about(named("topic", names...), err)
			}
			created, lines := []topicSummary{}, table{}
			for _, result := range byName(results) {
				if result.Err != nil {
					err = errors.Join(err, about(named("topic", result.Topic), result.Err, result.ErrMessage))
					continue
				}
				// The answer has no counts for a user who may not read the settings.
				summary := topicSummary{result.Topic, int(result.NumPartitions), int(result.ReplicationFactor)}
				line := "Created topic " + summary.Name
				if summary.Partitions > 0 {
					line += " with " + counted(summary.Partitions, "partition") + " and " + counted(summary.Replicas, "replica")
				}
				created = append(created, summary)
				lines.add(line + ".")
			}
			return errors.Join(err, s.show(created, lines))
		}),
	}
	command.Flags().Int32VarP(&partitions, "partitions", "p", 0, "how many partitions (default: the broker's num.partitions)")
	command.Flags().Int16VarP(&replicas, "replicas", "r", 0, "how many copies of each (default: the broker's default.replication.factor, or else up to 3)")
	command.Flags().Var(&settings, "set", "a setting of the topic; may be repeated")
	return command
}

func topicList() *cobra.Command {
	var internal bool
	command := &cobra.Command{
		Use: "list", Short: "List topics", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connected(func(s *session, _ []string) error {
			topics, err := s.topics()
			if err != nil {
				return err
			}
			summaries, rows := []topicSummary{}, table{{"TOPIC", "PARTITIONS", "REPLICAS"}}
			for _, topic := range topics.Sorted() {
				if internal || !topic.IsInternal {
					summary := summaryOf(topic)
					summaries = append(summaries, summary)
					rows.add(summary.Name, summary.Partitions, summary.Replicas)
				}
			}
			return s.show(summaries, rows)
		}),
	}
	command.Flags().BoolVar(&internal, "internal", false, "include the cluster's own topics")
	return command
}

type topicDescription struct {
	Name       string                 `json:"name"`
	Partitions []partitionDescription `json:"partitions"`
	Settings   map[string]string      `json:"settings"`
	// MinISR is the topic's own or inherited, and 0 if its settings cannot be read.
	MinISR int `json:"min_insync_replicas,omitempty"`
}

type partitionDescription struct {
	Partition   int32   `json:"partition"`
	Leader      int32   `json:"leader"`
	Replicas    []int32 `json:"replicas"`
	InSync      []int32 `json:"in_sync"`
	StartOffset *int64  `json:"start_offset"`
	EndOffset   *int64  `json:"end_offset"`
}

func topicDescribe() *cobra.Command {
	var all bool
	command := &cobra.Command{
		Use: "describe TOPIC", Short: "Show a topic's partitions and settings", Args: takes(1, 1), ValidArgsFunction: completing(1, topicNames),
		RunE: connected(func(s *session, args []string) error { return s.describeTopic(args[0], all) }),
	}
	command.Flags().BoolVar(&all, "all-settings", false, "include the settings that the topic inherits")
	return command
}

// describeTopic shows what it can learn, and then reports what it could not.
func (s *session) describeTopic(name string, allSettings bool) error {
	topics, err := s.topics(name)
	if err != nil {
		return err
	}
	description := topicDescription{Name: name, Settings: map[string]string{}}
	starts, startsErr := s.admin.ListStartOffsets(s.ctx, name)
	ends, endsErr := s.admin.ListEndOffsets(s.ctx, name)
	partitions := table{{"PARTITION", "LEADER", "REPLICAS", "IN-SYNC", "START", "END"}}
	for _, p := range topics[name].Partitions.Sorted() {
		row := partitionDescription{Partition: p.Partition, Leader: p.Leader, Replicas: p.Replicas, InSync: append([]int32{}, p.ISR...)}
		start, startErr := offsetIn(starts, startsErr, name, p.Partition)
		end, endErr := offsetIn(ends, endsErr, name, p.Partition)
		if failure := cmp.Or(startErr, endErr); failure != nil {
			err = errors.Join(err, about(partitionName(name, p.Partition), failure))
		} else {
			row.StartOffset, row.EndOffset = &start, &end
		}
		description.Partitions = append(description.Partitions, row)
		partitions.add(row.Partition, row.Leader, row.Replicas, row.InSync, row.StartOffset, row.EndOffset)
	}
	configs, configsErr := s.topicSettings(name)
	settings := table{{"SETTING", "VALUE"}}
	isReplicated := summaryOf(topics[name]).Replicas > 1
	for _, config := range configs {
		isAskedFor, isMinISR := allSettings || config.Source == kmsg.ConfigSourceDynamicTopicConfig, config.Key == "min.insync.replicas"
		if isAskedFor {
			description.Settings[config.Key] = config.MaybeValue()
		}
		if isMinISR {
			description.MinISR, _ = strconv.Atoi(config.MaybeValue()) // What is no number is left out.
		}
		if isAskedFor || isMinISR && isReplicated {
			settings.add(config.Key, config.MaybeValue())
		}
	}
	tables := []table{partitions}
	if len(settings) > 1 {
		tables = append(tables, settings)
	}
	return errors.Join(err, configsErr, s.show(description, tables...))
}

// topicSettings are sorted by name.
func (s *session) topicSettings(topic string) ([]kadm.Config, error) {
	result, err := kadm.FirstE(s.admin.DescribeTopicConfigs(s.ctx, topic))
	slices.SortFunc(result.Configs, func(a, b kadm.Config) int { return cmp.Compare(a.Key, b.Key) })
	return result.Configs, about("settings of "+topic, cmp.Or(err, result.Err), result.ErrMessage)
}

func topicAlter() *cobra.Command {
	var set pairs
	var unset []string
	command := &cobra.Command{
		Use: "alter TOPIC", Short: "Change a topic's settings", Args: takes(1, 1), ValidArgsFunction: completing(1, topicNames),
		RunE: connected(func(s *session, args []string) error {
			var changes []kadm.AlterConfig
			for _, setting := range set {
				changes = append(changes, kadm.AlterConfig{Op: kadm.SetConfig, Name: setting.name, Value: &setting.value})
			}
			for _, name := range unset {
				// A broker takes any name here, so a misspelt one would leave the setting in force.
				known, err := s.topicSettings(args[0])
				if err != nil {
					return err
				}
				if !slices.ContainsFunc(known, func(c kadm.Config) bool { return c.Key == name }) {
					return fmt.Errorf("topic %s has no setting %s", args[0], name)
				}
				changes = append(changes, kadm.AlterConfig{Op: kadm.DeleteConfig, Name: name})
			}
			result, err := kadm.FirstE(s.admin.AlterTopicConfigs(s.ctx, changes, args[0]))
			if err := about(named("topic", args[0]), cmp.Or(err, result.Err), result.ErrMessage); err != nil {
				return err
			}
			return s.show(map[string]string{"name": args[0]}, sentence("Changed %s of topic %s.", counted(len(changes), "setting"), args[0]))
		}),
	}
	command.Flags().Var(&set, "set", "a setting to change; may be repeated")
	command.Flags().StringSliceVar(&unset, "unset", nil, "`names` of settings to return to the broker's default")
	command.MarkFlagsOneRequired("set", "unset")
	return command
}

func topicAddPartitions() *cobra.Command {
	var total int32
	command := destructive(&cobra.Command{
		Use: "add-partitions TOPIC --total N", Short: "Give a topic more partitions", Args: takes(1, 1), ValidArgsFunction: completing(1, topicNames),
		PreRunE: requirePositive("total"),
		RunE: connected(func(s *session, args []string) error {
			topics, err := s.topics(args[0])
			if err != nil {
				return err
			}
			summary := summaryOf(topics[args[0]])
			if int(total) <= summary.Partitions {
				return fmt.Errorf("topic %s already has %s", summary.Name, counted(summary.Partitions, "partition"))
			}
			if err := s.confirm(fmt.Sprintf("grow topic %s from %d to %d partitions for good, and send keys to other partitions", summary.Name, summary.Partitions, total)); err != nil {
				return err
			}
			result, err := kadm.AnyE(s.admin.UpdatePartitions(s.ctx, int(total), summary.Name))
			if err := about(named("topic", summary.Name), cmp.Or(err, result.Err), result.ErrMessage); err != nil {
				return err
			}
			summary.Partitions = int(total)
			return s.show(summary, sentence("Topic %s has %d partitions.", summary.Name, total))
		}),
	})
	command.Flags().Int32Var(&total, "total", 0, "how many partitions the topic is to have")
	require(command, "total")
	return command
}

// deletions collects the outcome of deleting several things of one kind.
type deletions struct {
	kind    string
	deleted []string
	err     error
}

func (d *deletions) note(name string, err error, message string) {
	if err == nil {
		d.deleted = append(d.deleted, name)
	}
	d.err = errors.Join(d.err, about(named(d.kind, name), err, message))
}

func (d *deletions) report(s *session) error {
	var lines table
	for _, name := range d.deleted {
		lines.add("Deleted " + named(d.kind, name) + ".")
	}
	return errors.Join(d.err, s.show(map[string][]string{"deleted": append([]string{}, d.deleted...)}, lines))
}

func topicDelete() *cobra.Command {
	return destructive(&cobra.Command{
		Use: "delete TOPIC...", Short: "Delete topics and their records", Args: takes(1, many), ValidArgsFunction: completing(many, topicNames),
		RunE: connected(func(s *session, names []string) error {
			topics, err := s.topics(names...)
			if err != nil {
				return err
			}
			if err := s.confirm("delete " + named("topic", topics.Names()...) + " with all records"); err != nil {
				return err
			}
			results, err := s.admin.DeleteTopics(s.ctx, topics.Names()...)
			if err != nil {
				return about(named("topic", names...), err)
			}
			outcome := deletions{kind: "topic"}
			for _, result := range byName(results) {
				outcome.note(result.Topic, result.Err, result.ErrMessage)
			}
			return outcome.report(s)
		}),
	})
}

func topicDeleteRecords() *cobra.Command {
	var before position
	var partitions []int32
	command := destructive(&cobra.Command{
		Use: "delete-records TOPIC --before POSITION", Short: "Delete a topic's oldest records", Args: takes(1, 1), ValidArgsFunction: completing(1, topicNames),
		RunE: connected(func(s *session, args []string) error {
			spans, err := s.locate(before, args, partitions)
			if err != nil {
				return err
			}
			var doomed int64
			plan := table{{"PARTITION", "START", "NEW-START", "END"}}
			for _, span := range spans {
				doomed += span.at - span.start
				plan.add(span.partition, span.start, span.at, span.end)
			}
			if err := s.confirm(fmt.Sprintf("delete up to %s of topic %s", counted(doomed, "record"), args[0]), plan); err != nil {
				return err
			}
			results, err := s.admin.DeleteRecords(s.ctx, offsetsOf(spans))
			err = about(named("topic", args[0]), err)
			type newStart struct {
				Partition   int32 `json:"partition"`
				StartOffset int64 `json:"start_offset"`
			}
			starts, rows := []newStart{}, table{{"PARTITION", "START"}}
			for _, result := range results.Sorted() {
				if result.Err == nil {
					starts = append(starts, newStart{result.Partition, result.LowWatermark})
					rows.add(result.Partition, result.LowWatermark)
				}
				err = errors.Join(err, about(partitionName(result.Topic, result.Partition), result.Err))
			}
			if len(starts) == 0 {
				return err
			}
			return errors.Join(err, s.show(starts, rows))
		}),
	})
	command.Flags().Var(&before, "before", "the first record to keep: "+positionForms)
	command.Flags().Int32SliceVarP(&partitions, "partition", "p", nil, "only these `partitions`")
	require(command, "before")
	completeWords(command, "before", "latest")
	return command
}
