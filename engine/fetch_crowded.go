package engine

import (
	"math/rand/v2"
	"slices"
)

// This file has what a Fetch does when a disk has more segments in use than may be open. It may then serve only
// some of its partitions, as it does at its limit of bytes.

const (
	// maxCopiedBytes is about how much of one response is copied, when no more segments can stay open for responses.
	maxCopiedBytes = 1 << 20
	// After longestOpeningMs, a pass that has some records opens no further segment of a crowded disk.
	longestOpeningMs = 500
	// For rotationMs after it has cut a pass short, a thread begins each at a random partition.
	rotationMs = 60_000
)

// copyRoom returns how many more bytes the pass may copy.
func (task *fetchTask) copyRoom() int {
	return maxCopiedBytes/task.sharers - task.pass.copied
}

// noteCopy follows a read that got a copy of its records.
func (task *fetchTask) noteCopy(bytes int) {
	task.pass.copied += bytes
	if task.copyRoom() <= 0 {
		task.cutShort()
	}
}

// hasOpenedForLong reports whether the client should get what there is, rather than wait for a partition's segment.
func (task *fetchTask) hasOpenedForLong(p *ownedPartition) bool {
	tookLong := p.thread.clock.SteadyMs-task.pass.beganMs > longestOpeningMs
	return task.pass.taken > 0 && tookLong && p.disk.slots.Full()
}

// cutShort leaves the pass's other partitions without records.
func (task *fetchTask) cutShort() {
	t := task.owner.onThread()
	task.pass.isCutShort, task.pass.urgent = true, true
	t.rotatesUntilMs = t.clock.SteadyMs + rotationMs
}

// rotate gives every partition its turn, even if the client always names them in the same order.
func (task *fetchTask) rotate() {
	first := rand.IntN(len(task.parts))
	slices.Reverse(task.parts[:first])
	slices.Reverse(task.parts[first:])
	slices.Reverse(task.parts)
}
