package journal

import "math/rand/v2"

// A log is reminded to sync when between three and six eighths of the journal have been written since its oldest entry.
// Later would let the journal fill, sooner would sync more often, and chance keeps the logs from all syncing at once.
const (
	reminderSteps = 256 // in the journal's capacity
	earliestStep  = reminderSteps * 3 / 8
	latestStep    = reminderSteps * 6 / 8
)

// reminders is a timing wheel whose clock is the bytes that the journal has written. It belongs to the writer.
type reminders struct {
	due        [reminderSteps][]*Source
	step       int
	spareBytes int // written since the last step
}

func (r *reminders) schedule(source *Source) {
	if !source.scheduled {
		source.scheduled = true
		at := (r.step + earliestStep + rand.IntN(latestStep-earliestStep)) % reminderSteps
		r.due[at] = append(r.due[at], source)
	}
}

func (r *reminders) advance(writtenBytes, capacityBytes int) {
	stepBytes := capacityBytes / reminderSteps
	for r.spareBytes += writtenBytes; r.spareBytes >= stepBytes; r.spareBytes -= stepBytes {
		r.step = (r.step + 1) % reminderSteps
		r.send(r.step)
	}
}

func (r *reminders) sendAll() {
	for step := range r.due {
		r.send(step)
	}
}

func (r *reminders) send(step int) {
	for _, source := range r.due[step] {
		source.scheduled = false
		if source.synced.Load() < source.written {
			source.remind()
		}
	}
	clear(r.due[step])
	r.due[step] = r.due[step][:0]
}
