package loopdisk

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const fileBytes = 8 << 20

var ones = bytes.Repeat([]byte{1}, fileBytes)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func onEachFilesystem(t *testing.T, create func(string, Filesystem, int64) (*Disk, error), test func(*testing.T, *Disk)) {
	for _, filesystem := range Filesystems {
		t.Run(string(filesystem), func(t *testing.T) { test(t, ForTest(t, create, filesystem, LeastBytes)) })
	}
}

// preallocate makes a file of zeros that is safely on the disk.
func preallocate(t *testing.T, d *Disk, name string) *os.File {
	file, err := os.Create(filepath.Join(d.Path, name))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	must(t, unix.Fallocate(int(file.Fd()), 0, 0, fileBytes))
	must(t, file.Sync())
	return file
}

func fill(t *testing.T, file *os.File) {
	_, err := file.WriteAt(ones, 0)
	must(t, err)
}

func onesIn(t *testing.T, file *os.File) int {
	content, err := os.ReadFile(file.Name())
	must(t, err)
	return bytes.Count(content, []byte{1})
}

func cutAndPowerOn(t *testing.T, d *Disk, open ...*os.File) {
	must(t, d.CutPower())
	for _, file := range open {
		_ = file.Close()
	}
	must(t, d.PowerOn())
}

func TestACutKeepsOnlyWhatWasSynced(t *testing.T) {
	onEachFilesystem(t, New, func(t *testing.T, d *Disk) {
		synced, unsynced := preallocate(t, d, "synced"), preallocate(t, d, "unsynced")
		fill(t, synced)
		fill(t, unsynced)
		must(t, synced.Sync())
		cutAndPowerOn(t, d, synced, unsynced)
		if kept, dropped := onesIn(t, synced), onesIn(t, unsynced); kept != fileBytes || dropped != 0 {
			t.Errorf("the synced file has %d of its bytes, and the other %d", kept, dropped)
		}
	})
}

func TestWritingBackSomeLeavesAPart(t *testing.T) {
	onEachFilesystem(t, New, func(t *testing.T, d *Disk) {
		file := preallocate(t, d, "file")
		// A small write makes a small folio, and the kernel writes back whole folios.
		for position := int64(0); position < fileBytes; position += 4096 {
			_, err := file.WriteAt(ones[:4096], position)
			must(t, err)
		}
		must(t, d.WriteBackSome(rand.New(rand.NewPCG(1, 1))))
		cutAndPowerOn(t, d, file)
		if kept := onesIn(t, file); kept == 0 || kept == fileBytes {
			t.Errorf("%d of %d bytes are kept", kept, fileBytes)
		}
	})
}

func TestAFailedSyncLeavesPagesThatTheDiskLacks(t *testing.T) {
	onEachFilesystem(t, NewFallible, func(t *testing.T, d *Disk) {
		failing, other := preallocate(t, d, "failing"), preallocate(t, d, "other")
		must(t, d.FailWrites(failing.Name()))
		fill(t, failing)
		fill(t, other)
		if failing.Sync() == nil {
			t.Fatal("the sync has succeeded")
		}
		must(t, other.Sync())
		must(t, d.Mend())
		must(t, failing.Sync())
		cached := onesIn(t, failing)
		cutAndPowerOn(t, d, failing, other)
		if stored := onesIn(t, failing); cached != fileBytes || stored != 0 || onesIn(t, other) != fileBytes {
			t.Errorf("the page cache had %d bytes and the disk has %d; of the other file it has %d", cached, stored, onesIn(t, other))
		}
	})
}

func TestOnlyTheDisksOwnFilesystemLosesPower(t *testing.T) {
	d, other := ForTest(t, New, Ext4, 16<<20), ForTest(t, New, Ext4, 16<<20)
	must(t, os.Remove(d.Path))
	must(t, os.Symlink(other.Path, d.Path))
	if err := d.CutPower(); err == nil || !strings.Contains(err.Error(), "is not on") {
		t.Errorf("a cut by way of another disk's folder gave %v", err)
	}
	preallocate(t, other, "still works")
}

func TestAFakedRebootChangesOnlyTheBootID(t *testing.T) {
	for before, want := range map[string]string{
		`{"boot_id":"abc","broker_epoch":9007199254740993}`: `{"boot_id":"before the power cut","broker_epoch":9007199254740993}`,
		`{"boot_id":"","clean_stop":true}`:                  `{"boot_id":"","clean_stop":true}`,
	} {
		path := filepath.Join(t.TempDir(), "run.json")
		must(t, os.WriteFile(path, []byte(before), 0o644))
		must(t, FakeReboot(filepath.Dir(path)))
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestASyncWaitsUntilTheThaw(t *testing.T) {
	for name, frozenOf := range map[string]func(*Disk) *Disk{"filesystem": func(d *Disk) *Disk { return d }, "device": (*Disk).Below} {
		t.Run(name, func(t *testing.T) {
			onEachFilesystem(t, NewOnDisk, func(t *testing.T, d *Disk) {
				file := preallocate(t, d, "file")
				defer file.Close() //nolint:errcheck // the sync has reported
				must(t, frozenOf(d).Freeze())
				synced := make(chan error, 1)
				go func() {
					_, err := file.WriteAt([]byte("record"), 0)
					synced <- errors.Join(err, file.Sync())
				}()
				select {
				case err := <-synced:
					t.Fatalf("the sync has ended, with the error %v", err)
				case <-time.After(200 * time.Millisecond):
				}
				must(t, frozenOf(d).Thaw())
				must(t, <-synced)
			})
		})
	}
}
