package logformat

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
)

// JournalKey says which of the journal's entries are a log's. It is the name of an empty file in the partition's folder.
// Removing that file voids them all.
type JournalKey uint64

// NoJournalKey is that of a log which has not used the journal since it was made or last cut.
const NoJournalKey JournalKey = 0

const journalKeyPrefix = "journal-key-"

// NewJournalKey draws a key that no other log has had.
func NewJournalKey() JournalKey { return JournalKey(rand.Uint64() | 1) }

// FileName returns the name of the key's file.
func (k JournalKey) FileName() string { return fmt.Sprintf("%s%016x", journalKeyPrefix, uint64(k)) }

// ParseJournalKey undoes FileName.
func ParseJournalKey(name string) (key JournalKey, ok bool) {
	digits, hasPrefix := strings.CutPrefix(name, journalKeyPrefix)
	if !hasPrefix {
		return NoJournalKey, false
	}
	number, err := strconv.ParseUint(digits, 16, 64)
	key = JournalKey(number)
	return key, err == nil && key != NoJournalKey && key.FileName() == name
}
