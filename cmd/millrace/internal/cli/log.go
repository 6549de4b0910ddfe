package cli

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"millrace/cmd/millrace/internal/inspect"
)

func logCommand() *cobra.Command {
	return parentCommand("log", "Read and check log files, millrace's or Kafka's", logDumpCommand(), logVerifyCommand())
}

// logPrinter prints as it goes, a line of text or of JSON for each thing. It keeps its first error.
type logPrinter struct {
	out  *bufio.Writer
	json *json.Encoder // nil for text
	file string        // of the last batch
}

func newLogPrinter(c console) *logPrinter {
	p := &logPrinter{out: bufio.NewWriter(c.out)}
	if c.json {
		p.json = json.NewEncoder(p.out)
		p.json.SetEscapeHTML(false)
	}
	return p
}

// print wraps a value in an object whose one field names its kind.
func (p *logPrinter) print(kind string, value any, text func() string) error {
	if p.json != nil {
		return p.json.Encode(map[string]any{kind: value})
	}
	_, err := fmt.Fprintln(p.out, printable(text()))
	return err
}

func (p *logPrinter) finding(f inspect.Finding) error {
	return errors.Join(p.print("finding", f, func() string { return string(f.Kind) + ": " + f.String() }), p.out.Flush())
}

func (p *logPrinter) batch(b inspect.BatchSummary) error {
	if p.json == nil && b.File != p.file {
		p.file = b.File
		_, _ = fmt.Fprintln(p.out, printable(b.File)) // The buffer keeps the first error.
	}
	return p.print("batch", b, func() string {
		text := fmt.Sprintf("batch offsets=%d-%d records=%d position=%d bytes=%d epoch=%d time=%d codec=%s",
			b.BaseOffset, b.LastOffset, b.Records, b.Position, b.Bytes, b.LeaderEpoch, b.MaxTimestamp, b.Codec)
		if b.Partition != "" {
			text += " partition=" + b.Partition
		}
		if b.ProducerID >= 0 {
			text += fmt.Sprintf(" producer=%d/%d sequence=%d", b.ProducerID, b.ProducerEpoch, b.BaseSequence)
		}
		for _, flag := range b.Flags {
			text += " " + flag
		}
		return text
	})
}

func (p *logPrinter) record(r inspect.Record) error {
	value := struct {
		Offset    int64        `json:"offset"`
		Timestamp int64        `json:"timestamp"`
		Key       any          `json:"key"`
		Value     any          `json:"value"`
		Headers   []jsonHeader `json:"headers"`
	}{r.Offset, r.Timestamp, jsonBytes(r.Key), jsonBytes(r.Value), []jsonHeader{}}
	var headers []byte
	for key, content := range r.Headers {
		if p.json != nil {
			value.Headers = append(value.Headers, jsonHeader{string(key), jsonBytes(content)})
		} else {
			headers = fmt.Appendf(headers, " %s:%s", quotedOrNull(key), quotedOrNull(content))
		}
	}
	return p.print("record", value, func() string {
		return fmt.Sprintf("  record offset=%d time=%d key=%s value=%s%s", r.Offset, r.Timestamp, quotedOrNull(r.Key), quotedOrNull(r.Value), headers)
	})
}

func quotedOrNull(data []byte) string {
	if data == nil {
		return "null"
	}
	return strconv.Quote(string(data))
}

func damageError(places int) error {
	if places == 0 {
		return nil
	}
	return fmt.Errorf("found damage in %s", counted(places, "place"))
}

func logDumpCommand() *cobra.Command {
	var withRecords bool
	command := &cobra.Command{
		Use:   "dump PATH...",
		Short: "Print the batches of data folders, partitions, segments or a journal",
		Long: `Print a line for each batch. Those that a crash has left only in the journal follow their partition's
segments, with the flag journal-only. Name all of a broker's data folders together.`,
		Args: takes(1, many),
		RunE: offline(func(_ *cobra.Command, c console, args []string) error {
			p := newLogPrinter(c)
			dumper := inspect.Dumper{Batch: p.batch, Finding: p.finding}
			if withRecords {
				dumper.Record = p.record
			}
			damaged, err := dumper.Dump(args)
			flushErr := p.out.Flush()
			if err == nil {
				err = flushErr
			}
			if err != nil {
				return err
			}
			return damageError(damaged)
		}),
	}
	command.Flags().BoolVar(&withRecords, "records", false, "also print each record")
	return command
}

func logVerifyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "verify PATH...",
		Short: "Find damage in data folders, partitions, segments or a journal",
		Long: `Check every batch's checksum, offsets and records, and the indexes and the journal, and name the file and
the byte of any damage. A tail that a crash has torn, that the journal restores, or that is only
preallocated, is reported but is no failure. Name all of a broker's data folders together.
Stop the broker first: a file that changes meanwhile may seem damaged.`,
		Args: takes(1, many),
		RunE: offline(func(_ *cobra.Command, c console, args []string) error {
			p := newLogPrinter(c)
			totals, err := inspect.Verify(args, func(f inspect.Finding) { _ = p.finding(f) }) // The buffer keeps the first error.
			if err != nil {
				return err
			}
			_ = p.print("totals", totals, func() string {
				return fmt.Sprintf("checked partitions=%d segments=%d batches=%d records=%d bytes=%d journal_only=%d damaged=%d",
					totals.Partitions, totals.Segments, totals.Batches, totals.Records, totals.Bytes, totals.JournalOnly, totals.Damaged)
			})
			if err := p.out.Flush(); err != nil {
				return err
			}
			return damageError(totals.Damaged)
		}),
	}
}
