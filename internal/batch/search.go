package batch

import (
	"errors"
	"math"
)

// FirstAtOrAfter returns the offset and time of the first record whose time is not before the given
// one. The batch is whole and was validated when it was stored, and its MaxTimestamp is such a time.
func (b Batch) FirstAtOrAfter(timestamp int64) (offset, found int64, err error) {
	if b.attributes()&logAppendTimeBit != 0 {
		return b.BaseOffset(), b.MaxTimestamp(), nil
	}
	records, err := new(Inflater).Inflate(b.Codec(), b[HeaderBytes:], math.MaxInt32)
	if err != nil {
		return 0, 0, err
	}
	reader := cursor{data: records}
	for r, ok := reader.next(); ok; r, ok = reader.next() {
		if found = b.int64At(atBaseTimestamp) + r.timestampDelta; found >= timestamp {
			return b.BaseOffset() + r.offsetDelta, found, nil
		}
	}
	return 0, 0, errors.New("no record has the batch's largest timestamp")
}
