package compact

import (
	"errors"

	"millrace/internal/kafka/batch"
)

var errMapFull = errors.New("the map of keys is full")

// mappedKeys are the overrides of a round whose dirty keys are in memory.
type mappedKeys struct {
	*keyMap
	digester *digester
}

// mapKeys reads the dirty keys as far as the map has room, and returns the offset that it has reached.
// The caller closes the keys.
func (r *Round) mapKeys() (_ mappedKeys, reached int64, err error) {
	keys := mappedKeys{digester: newDigester()}
	if keys.keyMap, err = newKeyMap(r.dirtyOffsets(), r.MapBytes); err != nil {
		return mappedKeys{}, 0, err
	}
	reached = r.end()
	err = r.eachKey(r.Backlog.Cleaned, func(key []byte, offset int64) error {
		if stored := keys.put(keys.digester.of(key), offset); !stored {
			reached = offset
			return errMapFull
		}
		return nil
	})
	if err != nil && !errors.Is(err, errMapFull) {
		return mappedKeys{}, 0, errors.Join(err, keys.close())
	}
	return keys, reached, nil
}

func (k mappedKeys) overridden(r batch.Record) (bool, error) {
	return k.latest(k.digester.of(r.Key)) > r.Offset, nil
}

func (mappedKeys) knownBelow(int64) bool { return false }
