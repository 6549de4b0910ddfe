package damage_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/state/epochs"
	"millrace/internal/state/producers"
	"millrace/internal/storage/damage"
	"millrace/internal/storage/logformat"
	"millrace/segment"
)

const base = 100

// sample is a sealed segment, written as a broker writes it.
type sample struct {
	damage.Segment
	t       testing.TB
	batches []batch.Batch
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSample(t testing.TB, gaps bool, batches ...batch.Batch) *sample {
	s := &sample{t: t, batches: batches, Segment: damage.Segment{Dir: t.TempDir(), Base: base, Sealed: true}}
	s.Order = damage.Order{Gaps: gaps, Epochs: new(epochs.History)}
	options := segment.Options{MaxBytes: 1 << 20, MaxIndexBytes: 1 << 20, IndexIntervalBytes: 200, Gaps: gaps, IndexGaps: gaps}
	file, err := segment.Create(s.Dir, base, options, 1<<20)
	must(t, err)
	defer file.Drop()
	for _, b := range batches {
		s.Epochs.Begin(b.LeaderEpoch(), b.BaseOffset())
		must(t, file.Append(b, 0))
	}
	must(t, errors.Join(file.Finish(0), file.Trim()))
	s.Bytes, s.End = file.Size(), file.NextOffset()
	return s
}

// records returns batches of two records at some offsets, in two epochs.
func records(valueBytes int, offsets ...int64) (batches []batch.Batch) {
	for i, offset := range offsets {
		built := kafkatest.Timed(kafkatest.Timestamp+offset, kafkatest.Timestamp+offset)
		built.Records[0].Value = bytes.Repeat([]byte{byte(i)}, valueBytes)
		b := batch.Batch(built.Bytes())
		b.Place(offset, int32(2+i/3))
		batches = append(batches, b)
	}
	return batches
}

func (s *sample) flip(suffix string, bit int) {
	file, err := os.OpenFile(s.Path(suffix), os.O_RDWR, 0)
	must(s.t, err)
	one := make([]byte, 1)
	_, err = file.ReadAt(one, int64(bit/8))
	must(s.t, err)
	one[0] ^= 1 << (bit % 8)
	_, err = file.WriteAt(one, int64(bit/8))
	must(s.t, errors.Join(err, file.Close()))
}

func (s *sample) examine(source damage.Source) (*damage.Reader, damage.Report) {
	reader, err := damage.Open(s.Segment, source, nil)
	must(s.t, err)
	report, err := reader.Examine(damage.Examination{Transactions: new(damage.Transactions), Checkpointed: s.End})
	must(s.t, err)
	return reader, report
}

func (s *sample) content() (content []byte) {
	for _, b := range s.batches {
		content = append(content, b...)
	}
	return content
}

func TestEveryFlippedBitIsFoundInItsBatchAndMended(t *testing.T) {
	for name, s := range map[string]*sample{
		"without gaps": newSample(t, false, records(1, 100, 102, 104, 106, 108)...),
		"with gaps":    newSample(t, true, records(1, 104, 120, 122, 140, 160)...),
	} {
		sound, size := s.content(), len(s.batches[0])
		for bit := range 8 * len(sound) {
			s.flip(logformat.LogSuffix, bit)
			reader, report := s.examine(damage.Cache)
			if len(report.Stretches) != 1 {
				t.Fatalf("%s, byte %d: found %+v", name, bit/8, report.Stretches)
			}
			stretch, position := report.Stretches[0], bit/8/size*size
			if stretch.Position != position || stretch.Bytes != size {
				t.Fatalf("%s, byte %d: found %+v, for the batch at byte %d", name, bit/8, stretch, position)
			}
			damaged, err := reader.Read(stretch)
			must(t, err)
			mended, err := reader.Mend(stretch, damaged)
			must(t, err)
			if !bytes.Equal(mended, sound[position:position+size]) {
				t.Fatalf("%s, byte %d: mended %+v to %x", name, bit/8, stretch, mended)
			}
			reader.Close()
			s.flip(logformat.LogSuffix, bit)
		}
	}
}

// A read has its own way through a segment, and must stop where a Reader does.
func TestNoFlippedBitIsServedOrReplayed(t *testing.T) {
	for _, s := range []*sample{
		newSample(t, false, records(1, 100, 102, 104, 106, 108)...),
		newSample(t, true, records(1, 104, 120, 122, 140, 160)...),
	} {
		file, _, err := segment.Open(s.Dir, base, segment.Options{Gaps: s.Gaps, IndexIntervalBytes: 200}, segment.Recovery{Synced: s.End})
		must(t, err)
		sound, nowMs := s.content(), int64(0)
		for bit := range 8 * len(sound) {
			s.flip(logformat.LogSuffix, bit)
			damaged := bit / 8 / len(s.batches[0])
			for first, b := range s.batches {
				nowMs += 60_000
				slice, err := file.Slice(segment.Read{Offset: b.BaseOffset(), Limit: s.End, MaxBytes: 1 << 20, WholeFirst: true, Prefetched: true, Epochs: s.Epochs}, nowMs)
				switch want := sound[first*len(b):]; {
				case err != nil && (!segment.IsDamage(err) || first < damaged-1):
					t.Fatalf("byte %d, from batch %d: %v", bit/8, first, err)
				case err == nil && (slice.Length == 0 || !bytes.HasPrefix(want, slice.Bytes())):
					t.Fatalf("byte %d, from batch %d: served %x", bit/8, first, slice.Bytes())
				}
				slice.Release()
			}
			view, replayed := file.View(), []byte{}
			view.Epochs = s.Epochs
			err = view.Replay(base, s.End, func(b []byte) error {
				replayed = append(replayed, b...)
				return nil
			})
			if !segment.IsDamage(err) || !bytes.HasPrefix(sound, replayed) {
				t.Fatalf("byte %d: replayed %x, and then %v", bit/8, replayed, err)
			}
			view.Release()
			s.flip(logformat.LogSuffix, bit)
		}
		file.Drop()
	}
}

// Among gaps, a batch that has moved up to the end makes those behind it look like an unfinished write.
func TestOpeningADamagedSegmentErasesNothing(t *testing.T) {
	s := newSample(t, true, records(1, 100, 102, 104, 118)...)
	for bit := range 8 * s.Bytes {
		if inOffset := bit/8%len(s.batches[0]) < 8; !inOffset {
			continue
		}
		s.flip(logformat.LogSuffix, bit)
		must(t, os.Remove(s.Path(logformat.IndexSuffix)))
		if file, _, err := segment.Open(s.Dir, base, segment.Options{Gaps: true, IndexIntervalBytes: 4096}, segment.Recovery{Synced: s.End}); err == nil {
			file.Drop()
		}
		if info, err := os.Stat(s.Path(logformat.LogSuffix)); err != nil || info.Size() != int64(s.Bytes) {
			t.Fatalf("byte %d: the file was cut: %v", bit/8, err)
		}
		s.flip(logformat.LogSuffix, bit)
	}
}

func TestALargeBatchIsNotGuessedAt(t *testing.T) {
	s := newSample(t, false, records(200_000, 100, 102, 104)...)
	size := len(s.batches[0])
	s.flip(logformat.LogSuffix, 8*(size+1000))
	for _, source := range []damage.Source{damage.Cache, damage.Disk, damage.Gentle} {
		reader, report := s.examine(source)
		want := damage.Stretch{Position: size, Bytes: size, From: 102, To: 104, Fault: damage.Garbled}
		if !slices.Equal(report.Stretches, []damage.Stretch{want}) {
			t.Fatalf("found %+v", report.Stretches)
		}
		ours, err := reader.Read(want)
		must(t, err)
		if mended, err := reader.Mend(want, ours); mended != nil || err != nil {
			t.Errorf("mended to %d bytes, %v", len(mended), err)
		}
		theirs := slices.Clone(s.batches[1])
		theirs[5000] ^= 0xff
		if s.Splice(want, ours, ours) != nil || !bytes.Equal(s.Splice(want, ours, theirs), s.batches[1]) {
			t.Error("only copies that are damaged in different places make a sound one")
		}
		reader.Close()
	}
}

func TestABatchInsideARecordIsNotTakenForTheNext(t *testing.T) {
	batches := records(1, 100, 102, 104)
	outer := kafkatest.Timed(kafkatest.Timestamp, kafkatest.Timestamp)
	outer.Records[0].Value = slices.Concat(records(9, 101, 103)...)
	batches[0] = outer.Bytes()
	batches[0].Place(100, 2)
	s := newSample(t, false, batches...)
	for bit := range 8 * batch.HeaderBytes {
		s.flip(logformat.LogSuffix, bit)
		reader, report := s.examine(damage.Cache)
		if got := report.Stretches; len(got) != 1 || got[0].Bytes != len(batches[0]) || got[0].To != 102 {
			t.Fatalf("byte %d: found %+v", bit/8, got)
		}
		reader.Close()
		s.flip(logformat.LogSuffix, bit)
	}
}

func marker(producer, offset int64, commit bool) batch.Batch {
	b := batch.Marker{ProducerID: producer, Commit: commit}.Batch(kafkatest.Timestamp + offset)
	b.Place(offset, 0)
	return b
}

func transactional(producer, offset int64) batch.Batch {
	header := batch.Plain()
	header.BaseOffset, header.LeaderEpoch, header.ProducerID, header.Transactional = offset, 0, producer, true
	var builder batch.Builder
	builder.Begin(header)
	builder.Add(batch.Record{Offset: offset, Timestamp: kafkatest.Timestamp + offset, Value: make([]byte, 100)})
	return builder.Finish()
}

func TestEveryFlippedBitOfAnIndexIsFoundUnlessItIsHarmless(t *testing.T) {
	s := newSample(t, false, transactional(1, 100), marker(1, 101, true), transactional(2, 102), marker(2, 103, true),
		transactional(1, 104), transactional(2, 105), marker(1, 106, false), marker(2, 107, false))
	var table producers.Table
	var aborted []producers.Aborted
	for _, b := range s.batches {
		if entry, aborts := table.Record(b, 0); aborts {
			aborted = append(aborted, entry)
		}
	}
	must(t, os.WriteFile(s.Path(logformat.TxnIndexSuffix), logformat.AppendAborts(nil, aborted...), 0o644))
	if reader, report := s.examine(damage.Disk); report.Index != "" || !slices.Equal(report.Aborted, aborted) {
		t.Fatalf("a sound segment: %+v", report)
	} else {
		reader.Close()
	}
	for _, suffix := range []string{logformat.IndexSuffix, logformat.TimeIndexSuffix, logformat.TxnIndexSuffix} {
		content, err := os.ReadFile(s.Path(suffix))
		must(t, err)
		for bit := range 8 * len(content) {
			s.flip(suffix, bit)
			reader, report := s.examine(damage.Cache)
			harmless := suffix == logformat.TxnIndexSuffix && slices.EqualFunc(report.Aborted, aborted, func(got, want producers.Aborted) bool {
				hidesTheSame := got.FirstOffset <= want.FirstOffset && got.FirstOffset > 99+2*want.ProducerID
				return got.ProducerID == want.ProducerID && got.LastOffset == want.LastOffset && hidesTheSame && got.StableEnd <= want.StableEnd
			})
			passedAsItIs := report.Index == "" && !slices.Equal(report.Aborted, aborted)
			rebuilt := report.Index == suffix && slices.Equal(report.Aborted, aborted)
			if acceptable := rebuilt || passedAsItIs && harmless; !acceptable {
				t.Fatalf("byte %d of the %s: %+v", bit/8, suffix, report)
			}
			reader.Close()
			s.flip(suffix, bit)
		}
	}
}

func TestAWrongHistoryIsCorrectedByTheBatches(t *testing.T) {
	s := newSample(t, false, records(1, 100, 102, 104, 106, 108, 110, 112, 114, 116)...)
	right := s.Epochs
	for _, wrong := range []string{"2 100\n3 110\n4 112\n", "2 100\n3 102\n4 112\n", "0 100\n3 106\n4 112\n", "2 100\n3 106\n4 116\n"} {
		history, err := epochs.Parse([]byte("0\n3\n" + wrong))
		must(t, err)
		s.Order = damage.Order{End: s.End, Epochs: &history}
		reader, err := damage.Open(s.Segment, damage.Cache, nil)
		must(t, err)
		reader.DoubtsHistory = true
		report, err := reader.Examine(damage.Examination{Transactions: new(damage.Transactions)})
		must(t, err)
		for _, span := range reader.WrongHistory {
			history.Correct(span)
		}
		if len(report.Stretches) > 0 || !bytes.Equal(history.Format(), right.Format()) {
			t.Errorf("%q became %q, with %+v", wrong, history.Format(), report.Stretches)
		}
		reader.Close()
	}
}

// Whatever a file holds, its batches and stretches account for each byte, and with stand-ins for each offset.
func FuzzReader(f *testing.F) {
	f.Add([]byte(slices.Concat(records(1, 100, 102, 104)...)[3:]), []byte{0, 0, 0, 3, 0, 0, 0, 70}, false)
	f.Add([]byte(slices.Concat(records(1, 101, 104, 103, 108)...)), []byte{}, true)
	f.Fuzz(func(t *testing.T, log, index []byte, gaps bool) {
		s := damage.Segment{Dir: t.TempDir(), Base: base, Bytes: len(log), Order: damage.Order{End: 110, Gaps: gaps, Epochs: new(epochs.History)}}
		must(t, errors.Join(os.WriteFile(s.Path(logformat.LogSuffix), log, 0o644), os.WriteFile(s.Path(logformat.IndexSuffix), index, 0o644)))
		near, err := damage.OpenNear(s, 105, damage.Cache, nil)
		must(t, err)
		near.Close()
		reader, err := damage.Open(s, damage.Cache, nil)
		must(t, err)
		defer reader.Close()
		var repaired []byte
		for position := 0; ; {
			b, stretch, err := reader.Next()
			if errors.Is(err, io.EOF) && position == len(log) {
				break
			}
			must(t, err)
			if repaired, position = append(repaired, b...), position+len(b); stretch != nil {
				damaged, err := reader.Read(*stretch)
				must(t, err)
				_, err = reader.Mend(*stretch, damaged)
				must(t, err)
				repaired, position = s.AppendStandIns(repaired, stretch.From, stretch.To), position+stretch.Bytes
			}
		}
		if !s.Fits(damage.Stretch{From: base, To: s.End}, repaired) {
			t.Fatalf("the repaired segment is not sound: %x", repaired)
		}
	})
}
