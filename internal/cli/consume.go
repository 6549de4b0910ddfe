package cli

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

type consumer struct {
	from                position
	partitions          []int32
	group, keySeparator string
	count               int
	toEnd               bool

	printed int
	// unfinished has, with --to-end, the end of each partition that is still being read.
	unfinished map[kadm.Partition]int64
}

func consumeCommand() *cobra.Command {
	c := consumer{from: position{text: "earliest"}}
	command := &cobra.Command{
		Use: "consume TOPIC...", Short: "Print records, one a line", Args: takes(1, many), ValidArgsFunction: completing(many, topicNames),
		Long: `Print committed records, one a line, until Ctrl-C, --count or --to-end.

A pipe or a file gets the bytes as they are, and a terminal gets control characters escaped.`,
		PreRunE: requirePositive("count"),
		RunE:    connected(c.run),
	}
	flags := command.Flags()
	flags.Var(&c.from, "from", "where to start, unless the group has an offset: "+positionForms)
	flags.IntVarP(&c.count, "count", "n", 0, "stop after this many records")
	flags.BoolVarP(&c.toEnd, "to-end", "e", false, "stop at the records that are there now")
	flags.Int32SliceVarP(&c.partitions, "partition", "p", nil, "only these `partitions`")
	flags.StringVarP(&c.group, "group", "g", "", "join this group, and commit what was printed")
	flags.StringVar(&c.keySeparator, "key-separator", "", "print the key and this `text` before the value")
	command.MarkFlagsMutuallyExclusive("group", "partition")
	command.MarkFlagsMutuallyExclusive("group", "to-end")
	completeWords(command, "from", "earliest", "latest")
	completeFlag(command, "group", completing(many, groupNames))
	return command
}

func (c *consumer) newClient(s *session, topics []string) (*kgo.Client, error) {
	spans, err := s.locate(c.from, topics, c.partitions)
	if err != nil {
		return nil, err
	}
	// A transaction's marker is often the last entry, and shows that the end is reached.
	options := []kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(500 * time.Millisecond)}
	if c.group != "" {
		return s.newClient(append(options, kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(topics...), kgo.AutoCommitMarks(),
			kgo.ConsumeStartOffset(c.from.forConsumer()), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
			kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()))...)
	}
	if c.toEnd {
		c.unfinished = map[kadm.Partition]int64{}
		ends, listingErr := s.admin.ListCommittedOffsets(s.ctx, topics...)
		for _, span := range spans {
			end, err := offsetIn(ends, listingErr, span.topic, span.partition)
			if err != nil {
				return nil, about(partitionName(span.topic, span.partition), err)
			}
			if span.at < end {
				c.unfinished[kadm.Partition{Topic: span.topic, Partition: span.partition}] = end
			}
		}
	}
	return s.newClient(append(options, kgo.ConsumePartitions(offsetsOf(spans).KOffsets()))...)
}

func (c *consumer) done() bool {
	return c.count > 0 && c.printed == c.count || c.toEnd && len(c.unfinished) == 0
}

func (c *consumer) run(s *session, topics []string) error {
	if s.json && c.keySeparator != "" {
		return errors.New("--json always has the key; leave out --key-separator")
	}
	client, err := c.newClient(s, topics)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, stop := untilInterrupt(s.ctx)
	defer stop()
	for err == nil && !c.done() && ctx.Err() == nil {
		err = c.poll(ctx, s, client)
	}
	if err == nil && !c.done() && (c.count > 0 || c.toEnd) {
		err = fmt.Errorf("interrupted after %s", counted(c.printed, "record"))
	}
	if c.group != "" && c.printed > 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
		defer cancel()
		err = errors.Join(err, about("commit of group "+c.group, client.CommitMarkedOffsets(ctx)))
	}
	return err
}

// poll prints what has arrived, and checks on the cluster if nothing does for a while.
func (c *consumer) poll(ctx context.Context, s *session, client *kgo.Client) error {
	patient, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	fetches := client.PollRecords(patient, max(c.count-c.printed, 0))
	out := bufio.NewWriter(s.out)
	emit := c.printer(s, out)
	records := fetches.Records()
	for _, record := range records {
		if c.wanted(record) {
			emit(record)
			c.printed++
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	if c.group != "" {
		client.MarkCommitRecords(records...)
	}
	for _, failure := range fetches.Errors() {
		switch {
		case ctx.Err() != nil:
		case patient.Err() != nil && errors.Is(failure.Err, patient.Err()):
			return c.checkSilence(ctx, s)
		case failure.Topic == "":
			return about(named("group", c.group), failure.Err)
		default:
			return about(named("topic", failure.Topic), failure.Err)
		}
	}
	return nil
}

// checkSilence tells an idle topic from a cluster that is gone, for which franz-go would wait without a word.
func (c *consumer) checkSilence(ctx context.Context, s *session) error {
	for partition, end := range c.unfinished {
		return fmt.Errorf("%s: no record came for %v, short of the end at offset %d", partitionName(partition.Topic, partition.Partition), s.timeout, end)
	}
	if err := s.client.Ping(ctx); ctx.Err() == nil {
		return about("no broker answers", err)
	}
	return nil
}

// wanted also notes a partition's end.
func (c *consumer) wanted(record *kgo.Record) bool {
	if c.toEnd {
		partition := kadm.Partition{Topic: record.Topic, Partition: record.Partition}
		end := c.unfinished[partition]
		if record.Offset+1 >= end {
			delete(c.unfinished, partition)
		}
		if record.Offset >= end {
			return false
		}
	}
	return !record.Attrs.IsControl()
}

// printer leaves errors to the writer's Flush.
func (c *consumer) printer(s *session, out *bufio.Writer) func(*kgo.Record) {
	if s.json {
		encoder := json.NewEncoder(out)
		encoder.SetEscapeHTML(false)
		return func(record *kgo.Record) { _ = encoder.Encode(jsonRecordOf(record)) }
	}
	write := func(data []byte) { _, _ = out.Write(data) }
	if _, ok := terminalOf(s.out); ok {
		write = func(data []byte) { _, _ = out.WriteString(printable(string(data))) }
	}
	return func(record *kgo.Record) {
		if c.keySeparator != "" {
			write(record.Key)
			_, _ = out.WriteString(c.keySeparator)
		}
		write(record.Value)
		_ = out.WriteByte('\n')
	}
}

type jsonRecord struct {
	Topic     string       `json:"topic"`
	Partition int32        `json:"partition"`
	Offset    int64        `json:"offset"`
	Timestamp int64        `json:"timestamp"`
	Key       any          `json:"key"`
	Value     any          `json:"value"`
	Headers   []jsonHeader `json:"headers"`
}

type jsonHeader struct {
	Key   string `json:"key"`
	Value any    `json:"value"`
}

func jsonRecordOf(r *kgo.Record) jsonRecord {
	headers := []jsonHeader{}
	for _, header := range r.Headers {
		headers = append(headers, jsonHeader{header.Key, jsonBytes(header.Value)})
	}
	return jsonRecord{r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli(), jsonBytes(r.Key), jsonBytes(r.Value), headers}
}

// jsonBytes is null, a string, or {"base64": …} for bytes that a JSON string cannot hold.
func jsonBytes(data []byte) any {
	switch {
	case data == nil:
		return nil
	case utf8.Valid(data):
		return string(data)
	}
	return map[string]string{"base64": base64.StdEncoding.EncodeToString(data)}
}
