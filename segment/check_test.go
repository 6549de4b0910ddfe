package segment

import (
	"os"
	"syscall"
	"testing"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/storage/logformat"
)

func TestACheckCountsOnlyWhileTheFileIsAsItWas(t *testing.T) {
	dir := t.TempDir()
	s := create(t, dir)
	appendTimed(t, s, 1)
	const nowMs = 10_000
	read := func(nowMs int64) error {
		slice, err := s.Slice(Read{Offset: testBase, Limit: testBase + 1, MaxBytes: 1 << 20, Prefetched: true}, nowMs)
		slice.Release()
		return err
	}
	file, err := os.OpenFile(logformat.Path(dir, testBase, logformat.LogSuffix), os.O_WRONLY, 0)
	must(t, err)
	defer func() { must(t, file.Close()) }()
	checksum := s.memory[17]
	write := func(b byte) {
		for before := s.changedNs(); s.changedNs() == before; { // The time of change may advance only with the kernel's tick.
			_, err := file.WriteAt([]byte{b}, 17)
			must(t, err)
		}
	}

	must(t, read(nowMs))
	if allocations := testing.AllocsPerRun(10, func() { _ = read(nowMs) }); allocations > 0 {
		t.Errorf("a read of checked batches allocates %v times", allocations)
	}
	write(checksum ^ 1)
	if err := read(nowMs); !IsDamage(err) {
		t.Errorf("just after a write by somebody else, a read gave %v", err)
	}

	write(checksum)
	must(t, read(nowMs))
	write(checksum ^ 1)
	appendTimed(t, s, 2)
	if err := read(nowMs + amidAppendsForMs); !IsDamage(err) {
		t.Errorf("a second after a write that an append has hidden, a read gave %v", err)
	}
}

// BenchmarkCheck reads a segment that is in the page cache, and has just been opened.
func BenchmarkCheck(b *testing.B) {
	const segmentBytes, readBytes = 512 << 20, 1 << 20
	dir, options := b.TempDir(), Options{MaxBytes: segmentBytes, MaxIndexBytes: 10 << 20, IndexIntervalBytes: 4096}
	s, err := Create(dir, 0, options, segmentBytes)
	must(b, err)
	one := batch.Batch(kafkatest.Values(string(kafkatest.Noise(64 << 10))).Bytes())
	for s.Fits(one) {
		one.Place(s.NextOffset(), 0)
		must(b, s.Append(one, 0))
	}
	end := s.NextOffset()
	b.SetBytes(int64(s.Size()))
	s.Drop()
	cpuSeconds := func() float64 {
		var usage syscall.Rusage
		must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
	}
	before := cpuSeconds()
	for b.Loop() {
		s, _, err := Open(dir, 0, options, Recovery{Synced: end})
		must(b, err)
		view := s.View()
		for read := (Read{Limit: end, MaxBytes: readBytes}); read.Offset < end; {
			must(b, view.Prefetch(read))
			run, err := view.Check(read)
			must(b, err)
			read.Offset = run.next
		}
		view.Release()
		s.Drop()
	}
	b.ReportMetric((cpuSeconds()-before)/float64(b.N)*(1<<30)/segmentBytes, "CPU-s/GiB")
}
