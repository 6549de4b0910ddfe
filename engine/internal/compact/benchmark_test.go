package compact

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/batch"
)

// fill writes each of a number of keys twice, the second time in another order, and seals the log.
func (r *rig) fill(keys, valueBytes int) {
	const batchRecords, stride = 100, 7919 // a prime
	var builder batch.Builder
	var key []byte
	value := make([]byte, valueBytes)
	for first := 0; first < 2*keys; first += batchRecords {
		builder.Begin(batch.Plain())
		for i := first; i < min(first+batchRecords, 2*keys); i++ {
			number := i
			if i >= keys {
				number = i * stride % keys
			}
			key = strconv.AppendInt(append(key[:0], "key-"...), int64(1e9+number), 10)
			builder.Add(batch.Record{Offset: int64(i - first), Timestamp: r.clock.WallMs, Key: key, Value: value})
		}
		r.append(builder.Finish())
	}
	r.seal()
}

// seal makes all the records so far ready for compaction.
func (r *rig) seal() {
	last := r.log.Repairer().FileFrom(r.log.End() - 1)
	for range 2 {
		r.log.Repairer().Settle(last)
		r.drain()
	}
}

// BenchmarkCompaction compacts a log to the end with the default memory and segments. Run it with -benchtime 1x.
// The larger log takes 3 GiB of disk.
func BenchmarkCompaction(b *testing.B) {
	const defaultMapBytes = 128 << 20
	for _, keys := range []int{2_000_000, 20_000_000} {
		b.Run(fmt.Sprint("keys=", keys), func(b *testing.B) {
			var cpu time.Duration
			var peakKiB, rounds int
			for range b.N {
				b.StopTimer()
				r := newRig(b, b.TempDir())
				c := &r.options.Config
				c.SegmentBytes, c.SegmentIndexBytes, c.IndexIntervalBytes = 1<<30, 10<<20, 4096
				r.log.Configure(*c)
				r.fill(keys, 16)
				r.restart()
				r.must(os.WriteFile("/proc/self/clear_refs", []byte("5"), 0)) // resets the peak of memory
				before := r.cpuTime()
				b.StartTimer()
				for r.compact(defaultMapBytes, 0) {
					rounds++
				}
				b.StopTimer()
				cpu, peakKiB = cpu+r.cpuTime()-before, max(peakKiB, r.peakMemoryKiB())
				if left := r.countRecords(); left != keys {
					b.Fatalf("%d records are left", left)
				}
				r.close()
			}
			b.ReportMetric(cpu.Seconds()/float64(b.N), "cpu-s/op")
			b.ReportMetric(float64(rounds)/float64(b.N), "rounds/op")
			b.ReportMetric(float64(peakKiB)/1024, "peak-MiB")
		})
	}
}

func (r *rig) countRecords() (count int) {
	access := Access{Log: r.log, OnHandler: r.onHandler}
	for offset := r.log.Start(); offset < r.log.End(); {
		view, err := access.viewFrom(offset)
		r.must(err)
		r.must(view.Replay(offset, r.log.End(), func(b []byte) error {
			count += batch.Batch(b).Count()
			return nil
		}))
		offset = view.NextOffset()
		view.Release()
	}
	return count
}

func (r *rig) cpuTime() time.Duration {
	var usage unix.Rusage
	r.must(unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (r *rig) peakMemoryKiB() (peak int) {
	status, err := os.ReadFile("/proc/self/status")
	r.must(err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	_, err = fmt.Sscan(rest, &peak)
	r.must(err)
	return peak
}
