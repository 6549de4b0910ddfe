// Package epochs keeps the offset at which each leader epoch of a log begins.
package epochs

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"millrace/internal/sys/prefetch"
)

// None stands for an unknown epoch or offset.
const None = -1

type entry struct {
	epoch int32
	start int64
}

// History is a list in which both epochs and offsets increase. The zero value is ready.
type History struct{ entries []entry }

// Begin notes that an epoch starts at an offset, unless it is already known or superseded.
// Epochs that turn out to hold no record are dropped. It reports whether anything changed.
func (h *History) Begin(epoch int32, offset int64) bool {
	if epoch <= h.Latest() {
		return false
	}
	h.DropFrom(offset)
	h.entries = append(h.entries, entry{epoch, offset})
	return true
}

// DropFrom forgets the epochs that start at or after an offset.
func (h *History) DropFrom(offset int64) {
	for len(h.entries) > 0 && h.entries[len(h.entries)-1].start >= offset {
		h.entries = h.entries[:len(h.entries)-1]
	}
}

// DropBefore forgets the epochs that end before an offset. The one that ends just there is kept, as
// a follower names it to show that its log agrees with the leader's. It reports whether anything changed.
func (h *History) DropBefore(offset int64) bool {
	count := len(h.entries)
	for len(h.entries) > 1 && h.entries[1].start < offset {
		h.entries = h.entries[1:]
	}
	return len(h.entries) < count
}

// Latest returns the highest epoch, or None.
func (h *History) Latest() int32 {
	if len(h.entries) == 0 {
		return None
	}
	return h.entries[len(h.entries)-1].epoch
}

// Prefetch hints at what Latest reads.
func (h *History) Prefetch() {
	if len(h.entries) > 0 {
		prefetch.Value(&h.entries[len(h.entries)-1])
	}
}

// At returns the epoch that an offset belongs to, or None.
func (h *History) At(offset int64) int32 {
	for i := len(h.entries) - 1; i >= 0; i-- {
		if h.entries[i].start <= offset {
			return h.entries[i].epoch
		}
	}
	return None
}

// End returns the highest known epoch that is not above the given one, and the offset at which it
// ends. For an epoch that is negative or still to come, both are None.
func (h *History) End(epoch int32, logEnd int64) (known int32, end int64) {
	if epoch < 0 || epoch > h.Latest() {
		return None, None
	}
	end = logEnd
	for i := len(h.entries) - 1; i >= 0; i-- {
		if h.entries[i].epoch <= epoch {
			return h.entries[i].epoch, end
		}
		end = h.entries[i].start
	}
	return epoch, end
}

// Format returns the content of a leader-epoch-checkpoint file: a version, a count, a line an epoch.
func (h *History) Format() []byte {
	out := fmt.Appendf(nil, "0\n%d\n", len(h.entries))
	for _, e := range h.entries {
		out = fmt.Appendf(out, "%d %d\n", e.epoch, e.start)
	}
	return out
}

// Parse reads what Format wrote.
func Parse(content []byte) (History, error) {
	fields := strings.Fields(string(content))
	ended := bytes.HasSuffix(content, []byte("\n")) // or the last number may have lost digits
	isPairs := len(fields) >= 2 && len(fields)%2 == 0
	headerFits := isPairs && fields[0] == "0" && fields[1] == strconv.Itoa(len(fields)/2-1)
	if !ended || !headerFits {
		return History{}, errors.New("it is not a whole list of epochs in version 0")
	}
	var h History
	previous := entry{None, None}
	for fields = fields[2:]; len(fields) > 0; fields = fields[2:] {
		epoch, epochErr := strconv.ParseInt(fields[0], 10, 32)
		start, startErr := strconv.ParseInt(fields[1], 10, 64)
		areNumbers := epochErr == nil && startErr == nil
		bothRise := int32(epoch) > previous.epoch && start > previous.start
		if !areNumbers || !bothRise {
			return History{}, fmt.Errorf("entry %d is not an epoch and an offset above the one before", len(h.entries)+1)
		}
		previous = entry{int32(epoch), start}
		h.entries = append(h.entries, previous)
	}
	return h, nil
}
