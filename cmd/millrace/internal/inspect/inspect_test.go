package inspect

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/state/producers"
	"millrace/internal/storage/logformat"
)

const batchBytes = 100

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func placed(b batch.Batch, offset int64) []byte {
	b.Place(offset, 0)
	return b
}

// files is a data folder with one partition. Names that begin with a digit are the partition's, with the offset unpadded.
type files map[string][]byte

// crashed has the offsets 0 to 3 and 4 to 7 in two segments, and was synced below 6.
func crashed() files {
	f := files{"identity.json": nil, "6.snapshot": new(producers.Table).Snapshot(), "t-0/" + logformat.TopicIDFile: []byte("version: 0\ntopic_id: " + strings.Repeat("A", 22))}
	for offset := range int64(8) {
		name := fmt.Sprint(offset / 4 * 4)
		f[name+".log"] = append(f[name+".log"], placed(kafkatest.Sized(batchBytes).Bytes(), offset)...)
		f[name+".index"], f[name+".timeindex"] = []byte{0, 0, 0, 1, 0, 0, 0, batchBytes}, nil
	}
	return f
}

func (f files) write(t testing.TB) string {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "t-0"), 0o755))
	for name, content := range f {
		path := filepath.Join(dir, name)
		var base int64
		if _, err := fmt.Sscanf(name, "%d.", &base); err == nil {
			path = logformat.Path(filepath.Join(dir, "t-0"), base, filepath.Ext(name))
		}
		must(t, os.WriteFile(path, content, 0o644))
	}
	return dir
}

func TestVerifyNamesEachInjury(t *testing.T) {
	zeros := make([]byte, 5000)
	aborted := func(f files) {
		data := kafkatest.Values("x").From(7, 0, 0)
		data.EditHeader = markTransactional
		f["0.log"] = slices.Concat(f["0.log"][:2*batchBytes], placed(data.Bytes(), 2), placed(batch.Marker{ProducerID: 7}.Batch(0), 3))
	}
	for name, c := range map[string]struct {
		injure func(files)
		want   string
	}{
		"none":                      {func(files) {}, ""},
		"preallocated":              {func(f files) { f["4.log"] = append(f["4.log"], zeros...) }, "preallocated 4.log 400"},
		"cut off":                   {func(f files) { f["4.log"] = f["4.log"][:370] }, "torn 4.log 300"},
		"half stored":               {func(f files) { f["4.log"] = append(f["4.log"][:370], zeros...) }, "torn 4.log 300"},
		"cut off below the sync":    {func(f files) { f["4.log"] = f["4.log"][:170] }, "damage 4.log 100"},
		"cut between synced ones":   {func(f files) { f["4.log"] = f["4.log"][:100] }, "damage 4.log 100"},
		"cut after a clean stop":    {func(f files) { f["4.log"], f["run.json"] = f["4.log"][:370], []byte(`{"clean_stop":true}`) }, "damage 4.log 300"},
		"unsynced with more behind": {func(f files) { f["4.log"][280]++ }, "damage 4.log 200"},
		"a whole last batch":        {func(f files) { f["4.log"][380]++ }, "damage 4.log 300"},
		"two checksums":             {func(f files) { f["0.log"][80]++; f["0.log"][280]++ }, "damage 0.log 0; damage 0.log 200"},
		"a huge length":             {func(f files) { f["0.log"][108] = 0x7f }, "damage 0.log 100"},
		"a hole":                    {func(f files) { clear(f["0.log"][100:200]) }, "damage 0.log 100"},
		"an offset":                 {func(f files) { f["0.log"][102]++ }, "damage 0.log 100"},
		"a gap":                     {func(f files) { f["0.log"] = slices.Delete(f["0.log"], 200, 300) }, "damage 0.log 200"},
		"a gap by compaction": {func(f files) {
			f["0.log"], f["t-0/"+logformat.CompactedFile] = slices.Delete(f["0.log"], 200, 300), []byte("0\n4\n")
		}, ""},
		"a short sealed segment": {func(f files) { f["0.log"] = f["0.log"][:300] }, "damage 0.log 300"},
		"an index":               {func(f files) { f["0.index"][7]++ }, "damage 0.index 0"},
		"a time index":           {func(f files) { f["0.timeindex"] = []byte{0, 0, 0, 0, 0, 0, 0, 9, 0, 0, 0, 1} }, "damage 0.timeindex 0"},
		"no index":               {func(f files) { delete(f, "0.index") }, "note 0.index 0"},
		"an unlisted abort":      {aborted, "damage 0.txnindex 0"},
		"a snapshot":             {func(f files) { f["6.snapshot"][3]++ }, "damage 6.snapshot 0"},
		"a record": {func(f files) {
			bad := kafkatest.Values("x")
			bad.EditPlain = func(records []byte) []byte { return records[:3] }
			f["4.log"] = append(f["4.log"], placed(bad.Bytes(), 8)...)
		}, "damage 4.log 400"},
	} {
		t.Run(name, func(t *testing.T) {
			f := crashed()
			c.injure(f)
			var got []string
			totals, err := Verify([]string{f.write(t)}, func(f Finding) {
				base, suffix := splitOffset(filepath.Base(f.File))
				got = append(got, fmt.Sprintf("%s %d%s %d", f.Kind, base, suffix, f.Position))
			})
			if strings.Join(got, "; ") != c.want || totals.Damaged != strings.Count(c.want, "damage") || err != nil {
				t.Errorf("found %q, %+v, %v; want %q", got, totals, err, c.want)
			}
		})
	}
}

func TestAFileThatIsNoLogIsNotTakenForATornOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes.txt")
	must(t, os.WriteFile(path, []byte("some text\n"), 0o644))
	if totals, err := Verify([]string{path}, func(Finding) {}); totals.Damaged != 1 || err != nil {
		t.Errorf("got %+v, %v", totals, err)
	}
}

func FuzzVerifyAndDump(f *testing.F) {
	sound := crashed()
	f.Add(sound["0.log"], sound["0.index"], true)
	for _, codec := range kafkatest.Codecs {
		f.Add(kafkatest.Values("a", "b").Compressed(codec).Bytes(), []byte{1}, true)
		f.Add(kafkatest.Values("a", "b").Compressed(codec).MessageSet(1), make([]byte, 40), false)
	}
	f.Fuzz(func(t *testing.T, log, index []byte, ours bool) {
		// No fuzzer finds a checksum, so the second segment is the first with a good one.
		content := files{"0.log": log, "0.index": index, "0.timeindex": index, "0.txnindex": index, "0.snapshot": index, "4.log": resealed(log)}
		if ours {
			content["identity.json"] = nil
		}
		dir := content.write(t)
		totals, err := Verify([]string{dir}, func(Finding) {})
		must(t, err)
		var batches int64
		_, err = Dumper{
			Batch: func(BatchSummary) error { batches++; return nil },
			Record: func(r Record) error {
				r.Headers(func(_, _ []byte) bool { return true })
				return nil
			},
			Finding: func(Finding) error { return nil },
		}.Dump([]string{dir})
		if must(t, err); batches != totals.Batches {
			t.Errorf("dumped %d batches, and verified %d", batches, totals.Batches)
		}
	})
}

func resealed(log []byte) []byte {
	b := batch.Batch(slices.Clone(log))
	if b.Plausible(len(b)) {
		b.Place(4, 0)
		binary.BigEndian.PutUint32(b[17:], crc32.Checksum(b[21:b.Size()], crc32.MakeTable(crc32.Castagnoli)))
	}
	return b
}

func markTransactional(header *kmsg.RecordBatch) { header.Attributes |= kafkatest.TransactionalBit }
