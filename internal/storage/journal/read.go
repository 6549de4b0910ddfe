package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"millrace/internal/sys/mapped"
)

func filePath(dataDir string, number int) string {
	return filepath.Join(dataDir, FolderName, strconv.Itoa(number)+".journal")
}

// readFile maps a file and visits its entries, which are valid until the memory is unmapped. A missing file is an empty one.
func readFile(path string, visit func(Owner, Entry)) (memory []byte, found decoded, err error) {
	defer func() {
		if found.damage != nil {
			found.damage = fmt.Errorf("%s: %w", path, found.damage)
		}
		if err != nil {
			err = fmt.Errorf("%s: %w", path, err)
		}
	}()
	defer mapped.Catch(mapped.Guard(), &err)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, decoded{}, nil
	} else if err != nil {
		return nil, decoded{}, err
	}
	defer file.Close() //nolint:errcheck // it is only read
	// The header alone tells an empty file, and touching the mapping would read far ahead.
	header := make([]byte, blockBytes)
	length, _ := file.ReadAt(header, 0)
	if l, err := decodeFileHeader(header[:length]); length == blockBytes && l == noLap && err == nil {
		return nil, decoded{}, nil
	}
	if memory, err = mapped.MapToRead(file); err != nil {
		return nil, decoded{}, err
	}
	if err := mapped.Prefetch(memory); err != nil {
		return memory, decoded{}, err
	}
	found, err = decodeFile(memory, visit)
	return memory, found, err
}

func sortEntries(entries []Entry) {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.From, b.From) })
}

// Contents is what the journal of a stopped broker holds, for tools.
type Contents struct {
	// Entries are in the order of their offsets. Those under a key that the partition's folder no longer has are void.
	Entries map[Owner][]Entry
	// Damage has the first of each damaged file.
	Damage []error

	mappings [][]byte
}

// Read returns what a data folder's journal holds, and changes nothing.
func Read(dataDir string) (*Contents, error) {
	c := &Contents{Entries: make(map[Owner][]Entry)}
	for number := range fileCount {
		memory, found, err := readFile(filePath(dataDir, number), func(owner Owner, e Entry) { c.Entries[owner] = append(c.Entries[owner], e) })
		c.mappings = append(c.mappings, memory)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		if found.damage != nil {
			c.Damage = append(c.Damage, found.damage)
		}
	}
	for _, entries := range c.Entries {
		sortEntries(entries)
	}
	return c, nil
}

// Close ends the life of the entries' batches.
func (c *Contents) Close() (err error) {
	for _, memory := range c.mappings {
		err = errors.Join(err, mapped.Unmap(memory))
	}
	return err
}

// CoveredFrom returns the lowest offset from which sorted entries hold all records up to end. That is end if they lack the last.
func CoveredFrom(entries []Entry, end int64) int64 {
	for _, e := range slices.Backward(entries) {
		if e.From < end && end <= e.Next {
			end = e.From
		}
	}
	return end
}
