package segment

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"millrace/internal/kafka/batch"
	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
)

// bytesWrittenTo returns how much the device that holds a folder has been given.
func bytesWrittenTo(t *testing.T, dir string) int {
	const sectorsWrittenField, sectorBytes = 6, 512
	var folder unix.Stat_t
	must(t, unix.Stat(dir, &folder))
	counters, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(folder.Dev), unix.Minor(folder.Dev)))
	if err != nil {
		t.Skip("the device has no counters:", err)
	}
	sectors, err := strconv.Atoi(strings.Fields(string(counters))[sectorsWrittenField])
	must(t, err)
	return sectors * sectorBytes
}

func TestATrickleAfterABurstSendsOnlyItsOwnPagesToTheDisk(t *testing.T) {
	const burstBytes, trickles = 70 << 10, 20
	for _, filesystem := range loopdisk.Filesystems {
		disk := loopdisk.ForTest(t, loopdisk.New, filesystem, 320<<20)
		for _, c := range []struct {
			name      string
			pauseMs   int64
			writeBack func(*Segment) error
		}{
			{"syncs", 5, (*Segment).Sync},
			{"the kernel's write-back", 30_000, func(s *Segment) error { return unix.Fdatasync(s.Fd()) }},
		} {
			t.Run(fmt.Sprintf("%s on %s", c.name, filesystem), func(t *testing.T) {
				dir := filepath.Join(disk.Path, c.name)
				must(t, os.Mkdir(dir, 0o755))
				s := create(t, dir)
				must(t, s.Reserve(2*burstBytes))
				var appended []byte
				add := func(nowMs int64) {
					b := batch.Batch(kafkatest.Sized(500).Bytes())
					b.Place(s.NextOffset(), 0)
					must(t, s.Append(b, nowMs))
					appended = append(appended, b...)
				}
				for s.Size() < burstBytes {
					add(0)
				}
				must(t, c.writeBack(s))
				before := bytesWrittenTo(t, dir)
				for i := range int64(trickles) {
					add((i + 1) * c.pauseMs)
					must(t, c.writeBack(s))
				}
				each := (bytesWrittenTo(t, dir) - before) / trickles
				if each > 6*os.Getpagesize() {
					t.Errorf("each append of 500 bytes sent %d to the disk", each)
				}
				for s.Size() < 2*burstBytes-500 { // back into a window
					add(trickles * c.pauseMs)
				}
				content, err := os.ReadFile(s.file.Name())
				if err != nil || !bytes.HasPrefix(content, appended) {
					t.Errorf("the file differs from what was appended: %v", err)
				}
			})
		}
	}
}
