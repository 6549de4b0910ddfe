package datadir

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// A filesystem can lose its page cache while the machine keeps running, as when a network volume drops out and is
// mounted again. The boot id does not show that.

// mountIdentity changes whenever the folder's filesystem is mounted afresh, or is "" where that cannot be told.
//
// It is the inode of the folder that ext4 and XFS keep in sysfs for as long as they are mounted anywhere. A mount's own id
// would not do, since every start of a container makes new mounts of the same page cache.
func (d *Dir) mountIdentity() string {
	var stat unix.Stat_t
	if unix.Stat(d.Path, &stat) != nil {
		return ""
	}
	device, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev)))
	if err != nil {
		return ""
	}
	for _, filesystem := range []string{"ext4", "xfs"} {
		if unix.Stat(filepath.Join("/sys/fs", filesystem, filepath.Base(device)), &stat) == nil {
			return strconv.FormatUint(stat.Ino, 10)
		}
	}
	return ""
}

// mountedAgainSince reports whether the folder's filesystem is known to be another mount than in a run.
func (d *Dir) mountedAgainSince(record *runRecord) bool {
	kept, found := record.Mounts[d.DirectoryID.String()], d.mountIdentity()
	return kept != "" && found != "" && kept != found
}

func (s *Set) mountIdentities() map[string]string {
	mounts := make(map[string]string)
	for _, d := range s.Usable {
		if identity := d.mountIdentity(); identity != "" {
			mounts[d.DirectoryID.String()] = identity
		}
	}
	return mounts
}
