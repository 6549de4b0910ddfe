package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/kafkatest"
	"millrace/internal/launch/loopdisk"
)

// lockers get a file caught on a device that hangs, as the broker's own appends and syncs do if the hang begins at the wrong moment.
var lockers = map[loopdisk.Filesystem]func(path string) error{
	// Until the commit ends, nobody can change the inode, not even its access time.
	loopdisk.Ext4: func(path string) error {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		return errors.Join(os.Chtimes(path, time.Time{}, time.Now()), file.Sync(), file.Close())
	},
	// A direct write to part of a block holds the file's lock while it waits, as an append does that the kernel throttles.
	loopdisk.XFS: func(path string) error {
		const sectorBytes = 512
		file, err := os.OpenFile(path, os.O_WRONLY|unix.O_DIRECT, 0)
		if err != nil {
			return err
		}
		info, statErr := file.Stat()
		zeros, mapErr := unix.Mmap(-1, 0, sectorBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
		if err := errors.Join(statErr, mapErr); err != nil {
			return errors.Join(err, file.Close())
		}
		_, err = file.WriteAt(zeros, (info.Size()/sectorBytes-1)*sectorBytes) // in the room that is reserved
		return errors.Join(err, unix.Munmap(zeros), file.Close())
	},
}

func TestAConsumerOfALockedFileHoldsUpNoOtherDisk(t *testing.T) {
	t.Parallel()
	for filesystem, lock := range lockers {
		t.Run(string(filesystem), func(t *testing.T) {
			t.Parallel()
			h := hang{filesystem, true}
			disk, c := h.newDisk(t), newCluster(t, []roles{combined}, "disk.timeout.ms=300000")
			n := c.node(1)
			folder := n.addDisk(disk)
			c.start(n)
			other, locked := c.createTopic([]int32{1}), c.createTopic([]int32{1})
			large := strings.Repeat("x", 100_000) // too large to be copied into the response
			n.write(locked, acksAll, large)
			n.write(locked, acksAll, "makes it reserve more")
			path := filepath.Join(folder, locked.Name+"-0", fmt.Sprintf("%020d.log", 0))
			syncFilesystemOf(t, path)

			var locking sync.WaitGroup
			t.Cleanup(locking.Wait)
			h.begin(t, disk)
			locking.Go(func() {
				if err := lock(path); err != nil {
					t.Error(err)
				}
			})
			time.Sleep(500 * time.Millisecond)
			n.awaitServed(locked, large, "makes it reserve more")
			n.write(other, acksAll, "during")
		})
	}
}

func syncFilesystemOf(t *testing.T, path string) {
	file, err := os.Open(path)
	must(t, err)
	must(t, errors.Join(unix.Syncfs(int(file.Fd())), file.Close()))
}

// logTo has the node write its log to a file, from which the test gets a copy. Another node must be running.
func (n *node) logTo(path string, running *node) {
	t := n.cluster.t
	binary, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", running.process.PID()))
	must(t, err)
	n.binary = filepath.Join(n.dir, "logging.sh")
	script := fmt.Sprintf("#!/bin/sh\n: >%[1]q\ntail --pid=$$ -s 0.05 -n +1 -f %[1]q &\nexec %[2]q \"$@\" 2>>%[1]q\n", path, binary)
	must(t, os.WriteFile(n.binary, []byte(script), 0o700))
}

func TestABrokerWhoseLogIsOnTheHungDiskMakesWay(t *testing.T) {
	t.Parallel()
	disk, c := frozenExt4.newDisk(t), newCluster(t, []roles{brokerOnly, combined}, patient...)
	n := c.node(1)
	n.addDisk(disk)
	c.start(c.node(2))
	n.logTo(filepath.Join(disk.Path, "millrace.log"), c.node(2))
	c.start(n)
	other, hung := c.createTopic([]int32{1}), c.createTopic([]int32{1, 2})
	l := c.startLoadOf(hung, smallBatches)
	l.awaitProgress()

	end := frozenExt4.begin(t, disk)
	c.await(hung, ledBy(2), inSync(2))
	n.write(other, acksAll, "during")

	end()
	kafkatest.Eventually(t, "the log tells of the hang", func() bool { return strings.Contains(n.process.Log(), "a data folder hangs") })
	c.await(hung, allInSync)
	l.finish()
	l.requireSound(c.node(2))
}
