package metadata

import "millrace/internal/sys/persistent"

// rememberedDeletions leaves room for several of the largest commands to be in progress at a crash.
const rememberedDeletions = 5 * MaxDeletionsPerCommand

// deletions are the ids of the topics that were deleted last. They are numbered from 1, in the order of their deletion.
type deletions struct {
	count    int // the forgotten ones included
	byNumber persistent.Map[int, TopicID]
	numbers  persistent.Map[TopicID, int]
}

// WasDeleted reports whether the id is among the most recently deleted. Only then is a folder
// with that id known to be a leftover, and not data that the metadata has lost track of.
func (im *Image) WasDeleted(id TopicID) bool { return im.deleted.numbers.Get(id) > 0 }

// areAll reports whether no deletion has been forgotten yet.
func (d *deletions) areAll() bool { return d.count < rememberedDeletions }

// with returns the deletions that are remembered after some more.
func (d *deletions) with(ids []TopicID) deletions {
	next := deletions{d.count, d.byNumber.Clone(), d.numbers.Clone()}
	for _, id := range ids {
		next.count++
		next.byNumber.Set(next.count, id)
		next.numbers.Set(id, next.count)
		if forgotten := next.count - rememberedDeletions; forgotten > 0 {
			next.forget(forgotten)
		}
	}
	return next
}

func (d *deletions) forget(number int) {
	id := d.byNumber.Get(number)
	d.byNumber.Delete(number)
	if isListedAgain := d.numbers.Get(id) != number; !isListedAgain {
		d.numbers.Delete(id)
	}
}

// ids returns them oldest first.
func (d *deletions) ids() []TopicID {
	ids := make([]TopicID, min(d.count, rememberedDeletions))
	for i := range ids {
		ids[i] = d.byNumber.Get(d.count - len(ids) + 1 + i)
	}
	return ids
}
