package backup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"millrace/internal/sys/durable"
)

// Read returns the backup in a file.
func Read(path string) (Backup, error) {
	content, err := readUpTo(path, MaxBytes)
	if err != nil {
		return Backup{}, err
	}
	b, err := Decode(content)
	if err != nil {
		return Backup{}, fmt.Errorf("cannot use %s: %w", path, err)
	}
	return b, nil
}

func readUpTo(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	return io.ReadAll(io.LimitReader(file, limit))
}

// Write puts a backup in a file that only its owner can read, as it holds credentials.
// It replaces an earlier backup of the same cluster, all or nothing, but no other file.
func Write(path string, b Backup) error {
	content, err := b.Encode()
	if err != nil {
		return err
	}
	if err := checkReplaceable(path); err != nil {
		return err
	}
	if err := checkSupersedes(b, path); err != nil {
		return err
	}
	folder := filepath.Dir(path)
	temp, err := os.CreateTemp(folder, ".millrace-backup-*"+durable.TempSuffix) // with mode 0600
	if err != nil {
		return fmt.Errorf("cannot write in %s: %w", folder, errors.Unwrap(err))
	}
	_, err = temp.Write(content)
	err = errors.Join(err, temp.Sync(), temp.Close())
	if err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(temp.Name()))
	}
	return durable.Sync(folder)
}

// checkSupersedes keeps a schedule from destroying the backup just when it is needed: after the controllers were lost and have
// founded a new cluster, or while only a broker answers that has fallen behind.
func checkSupersedes(b Backup, path string) error {
	existing, err := Read(path)
	switch {
	case err != nil:
		return nil //nolint:nilerr // There is no backup to lose.
	case existing.Cluster != b.Cluster:
		return fmt.Errorf("%s is a backup of cluster %q, and this is cluster %q; name another file", path, existing.Cluster, b.Cluster)
	case !b.Confirmed && existing.Image.Index() > b.Image.Index():
		return fmt.Errorf("%s has later metadata than broker %d, and the quorum does not answer; keep that file", path, b.Broker)
	}
	return nil
}

func checkReplaceable(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a plain file; name a file to write", path)
	}
	beginning, err := readUpTo(path, int64(len(signature)))
	if err == nil && len(beginning) > 0 && string(beginning) != signature {
		return fmt.Errorf("%s exists, and is not a backup; name another file", path)
	}
	return err
}
