package raftstore

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"millrace/internal/storage/damage"
)

// readFromDisk goes past the page cache, which would hide rot until the next boot.
func readFromDisk(path string) ([]byte, error) { return damage.ReadFile(path, damage.Disk, nil) }

// Mend checks the files, and writes those that are damaged anew from memory. It returns the damage that it has found,
// and an error if it could not check or repair them. It waits for the disk.
func (s *Store) Mend() (found []*DamageError, errs error) {
	for _, mend := range []func() (*DamageError, error){s.mendSnapshot, s.mendLog} {
		fault, err := mend()
		if fault != nil {
			found = append(found, fault)
		}
		errs = errors.Join(errs, err)
	}
	return found, errs
}

func (s *Store) mendSnapshot() (*DamageError, error) {
	s.snapshotting.Lock()
	defer s.snapshotting.Unlock()
	newest := s.snapshot.Load()
	if newest == nil {
		return nil, nil
	}
	name, _ := parseSnapshotName(newest.ID) // It was made from one.
	_, err := readSnapshot(s.options.Folder, name, readFromDisk)
	fault, isDamaged := errors.AsType[*DamageError](err)
	if !isDamaged || s.alive.Err() != nil {
		return nil, err
	}
	successor := *newest
	name.milliseconds++ // Whatever the clock says, this one must count as the newer.
	successor.ID = name.String()
	if err := successor.write(s.options.Folder); err != nil {
		return fault, err
	}
	s.snapshot.Store(&successor)
	return fault, os.RemoveAll(filepath.Join(s.options.Folder, snapshotsFolder, newest.ID))
}

// mendLog holds up writes only for a second look, since one that overtakes the first can pass for damage.
func (s *Store) mendLog() (*DamageError, error) {
	s.writing.Lock()
	format := s.format
	s.writing.Unlock()
	if s.checkLog(format) == nil {
		return nil, nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	var err error
	_ = s.Health.watch(func() error { // A read that hangs now holds up the log as a write would.
		err = s.checkLog(s.format)
		return nil
	})
	fault, isDamaged := errors.AsType[*DamageError](err)
	if !isDamaged {
		return nil, err
	}
	s.abandonFile()
	return fault, s.writeLocked(change{})
}

func (s *Store) checkLog(format Format) error {
	want := s.stored.Load()
	found, err := readFile(s.options.Folder, format, nil, readFromDisk)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return &DamageError{s.path(format), fs.ErrNotExist}
	case err != nil:
		return err
	}
	isCurrent := found.Term == want.Term && found.VoteTerm == want.VoteTerm && found.lastIndex() == want.lastIndex()
	if !isCurrent {
		return &DamageError{s.path(format), errors.New("it lacks the latest writes")}
	}
	return nil
}
