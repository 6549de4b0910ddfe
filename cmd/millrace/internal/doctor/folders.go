package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/config"
	"millrace/internal/storage/datadir"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/mapped"
)

const (
	probeBytes = 4 << 10
	roomWanted = 2 << 30
	// A disk with less than one part in so many free is nearly full.
	nearlyFull = 10
	zfsMagic   = 0x2fc12fc1
)

type filesystem struct{ name, flaw string }

const (
	volatile    = "it is in memory, so a sync secures nothing, and a reboot loses even acknowledged records"
	remote      = "a stall or a lost connection there holds up or fails stores into mapped files"
	copyOnWrite = "it copies on write, so preallocation reserves nothing and a full disk takes partitions offline"
)

var filesystems = map[uint32]filesystem{
	unix.XFS_SUPER_MAGIC:       {name: "xfs"},
	unix.EXT4_SUPER_MAGIC:      {name: "ext4"},
	unix.BTRFS_SUPER_MAGIC:     {"btrfs", copyOnWrite},
	zfsMagic:                   {"zfs", copyOnWrite},
	unix.TMPFS_MAGIC:           {"tmpfs", volatile},
	unix.RAMFS_MAGIC:           {"ramfs", volatile},
	unix.OVERLAYFS_SUPER_MAGIC: {"overlayfs", "a container's own files vanish with it"},
	unix.NFS_SUPER_MAGIC:       {"nfs", remote},
	unix.SMB2_SUPER_MAGIC:      {"smb", remote},
	unix.CIFS_SUPER_MAGIC:      {"smb", remote},
	unix.CEPH_SUPER_MAGIC:      {"ceph", remote},
	unix.V9FS_MAGIC:            {"9p", remote},
	unix.FUSE_SUPER_MAGIC:      {"fuse", remote},
}

// folder is what was found at a data folder or, while that is missing, at the nearest one above it.
type folder struct {
	path          string
	holdsLogs     bool
	err           error
	unmounted     error
	damaged       int // folders that the broker has set aside
	magic         uint32
	device        uint64
	free, size    int64
	preallocation bool
	// awaitsSyncs says that acks=all waits for this disk, unless a topic has write.caching.
	awaitsSyncs bool
	syncTime    time.Duration // 0 if it was not measured
}

func examineFolders(s *config.Broker) (folders []folder) {
	paths := slices.Clone(s.LogDirs)
	if !slices.Contains(paths, s.MetadataDir) {
		paths = append(paths, s.MetadataDir)
	}
	defaults, _ := s.Topic(nil) // Only an override can be refused.
	for i, path := range paths {
		f := folder{path: path, holdsLogs: i < len(s.LogDirs)}
		f.awaitsSyncs = f.holdsLogs && !defaults.WriteCaching
		f.unmounted = datadir.RequireVolume(path)
		if f.unmounted == nil {
			f.err, f.damaged = f.examine(), countDamaged(path)
		}
		folders = append(folders, f)
	}
	return folders
}

func countDamaged(path string) (count int) {
	entries, _ := os.ReadDir(path) // examine reports a folder that cannot be used.
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), logformat.DamagedFolderSuffix) {
			count++
		}
	}
	return count
}

func (f *folder) examine() error {
	existing := filepath.Clean(f.path)
	var status unix.Stat_t
	for errors.Is(unix.Stat(existing, &status), unix.ENOENT) && existing != filepath.Dir(existing) {
		existing = filepath.Dir(existing)
	}
	var usage unix.Statfs_t
	if err := unix.Statfs(existing, &usage); err != nil {
		return &os.PathError{Op: "statfs", Path: existing, Err: err}
	}
	f.magic, f.device = uint32(usage.Type), status.Dev
	f.free, f.size = int64(usage.Bavail)*usage.Frsize, int64(usage.Blocks)*usage.Frsize

	file, err := os.CreateTemp(existing, "doctor")
	if err != nil {
		return fmt.Errorf("no file can be made in %s: %w", existing, errors.Unwrap(err))
	}
	defer func() { _ = file.Close() }()
	if err := os.Remove(file.Name()); err != nil {
		return err
	}
	f.preallocation = !errors.Is(unix.Fallocate(int(file.Fd()), 0, 0, probeBytes), unix.EOPNOTSUPP)
	if f.awaitsSyncs {
		f.syncTime = timeSync(file)
	}
	memory, err := mapped.Map(file, probeBytes)
	return errors.Join(err, mapped.Unmap(memory))
}

func judgeFolders(folders []folder) (findings []Finding) {
	for i, f := range folders {
		add := func(check string, status Status, detail, remedy string) {
			findings = append(findings, Finding{check, status, f.path + ": " + detail, remedy})
		}
		if f.unmounted != nil {
			add("volume", Problem, f.unmounted.Error(), "mount the volume")
			continue
		}
		if f.damaged > 0 {
			add("remains", Warning, fmt.Sprintf("what is left of damaged replicas takes room, in folders named *%s (%d)", logformat.DamagedFolderSuffix, f.damaged),
				"remove them once the partitions are in sync and lack nothing")
		}
		if f.err != nil {
			add("folder", Problem, f.err.Error(), "make it a folder on a local disk that this user may write to")
			continue
		}
		const useLocal = "put the folder on a local disk with xfs or ext4"
		kind := filesystems[f.magic]
		name := cmp.Or(kind.name, fmt.Sprintf("type %#x", f.magic))
		switch {
		case kind.flaw != "":
			add("filesystem", Warning, name+"; "+kind.flaw, useLocal)
		case !f.preallocation:
			add("filesystem", Warning, name+" without fallocate, so every segment is written twice", useLocal)
		default:
			add("filesystem", OK, name+", with fallocate", "")
		}
		if f.syncTime >= slowSync {
			add("sync", Warning, fmt.Sprintf("a sync takes %v, and every write with acks=all waits for one", f.syncTime.Round(100*time.Microsecond)),
				"use a faster disk, or set write.caching=true on the topics that may lose their last records in a power cut")
		}
		room := fmt.Sprintf("%s of %s free", gibibytes(f.free), gibibytes(f.size))
		if f.free < max(roomWanted, f.size/nearlyFull) {
			add("room", Warning, room+"; on a full disk, produce is refused", "free some room, lower log.retention.hours or log.retention.bytes, or use a larger disk")
		} else {
			add("room", OK, room, "")
		}
		twin := slices.IndexFunc(folders[:i], func(other folder) bool { return other.err == nil && other.device == f.device })
		if twin >= 0 && f.holdsLogs {
			add("disks", Warning, "on the same filesystem as "+folders[twin].path, "check that its disk is mounted, or name one folder for each disk in log.dirs")
		}
	}
	return findings
}
