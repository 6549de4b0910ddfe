package journal

import (
	"fmt"
	"path/filepath"
)

// This file is for tools that say where in which file they have found something.

// DamageError is a part of a file that was once whole, and no longer is.
type DamageError struct {
	Position int // of a round, or 0 for the header
}

func (e *DamageError) Error() string {
	if e.Position == 0 {
		return "its header is damaged"
	}
	return fmt.Sprintf("the round at byte %d is damaged", e.Position)
}

// FilePaths returns those of all the files that a data folder's journal may have.
func FilePaths(dataDir string) (paths []string) {
	for number := range fileCount {
		paths = append(paths, filePath(dataDir, number))
	}
	return paths
}

// IsFileName reports whether a name ends as that of a journal's file does.
func IsFileName(name string) bool { return filepath.Ext(name) == filepath.Ext(filePath("", 0)) }

// Scan visits the entries in a file's content, each with the position of its batches. It goes on behind
// damage, and returns the first as a *DamageError. Any other error means that nothing could be read.
func Scan(content []byte, visit func(owner Owner, e Entry, position int)) error {
	found, err := decodeFile(content, func(owner Owner, e Entry) { visit(owner, e, cap(content)-cap(e.Batches)) })
	if err != nil {
		return err
	}
	return found.damage
}
