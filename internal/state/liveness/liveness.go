// Package liveness decides, from heartbeats, which brokers are in service.
//
// It does no I/O and reads no clock: the active controller passes in the time and the image, and proposes
// the commands that come back. A command is returned again until the image shows it, so a lost one needs no care.
package liveness

import (
	"maps"
	"slices"

	"millrace/internal/state/metadata"
)

// minStuckMs is the least time for which a broker may make no headway with what others have applied.
const minStuckMs = 10_000

// Heartbeat is what a broker says of itself.
type Heartbeat struct {
	ID       int32
	Epoch    int64
	Applied  uint64 // the index of the image that its partitions reflect
	Steps    uint64 `json:",omitempty"` // rises while it works on a large change, with each partition that it opens or deletes
	Ready    bool   // it wants to serve
	Stopping bool   // it wants to hand over and stop
	Unfit    string `json:",omitempty"` // why it cannot serve at present, or ""
}

// Verdict is the answer to a heartbeat.
type Verdict struct {
	Stale   bool // the registration has been superseded or removed
	MayStop bool // the broker leads nothing that could be handed over, and knows it
}

// Tracker holds the session of each broker. It is not safe for concurrent use.
type Tracker struct {
	sessionMs  int64
	lastTickMs int64
	inherited  uint64 // the index of the image at the takeover
	sessions   map[int32]*session
}

type session struct {
	epoch      int64
	heardMs    int64
	handedOver uint64 // the index of an image that shows it shutting down, or 0
	applied    uint64
	steps      uint64
	keptUpMs   int64 // when it last made progress, or was behind no other broker
}

// New returns a tracker that fences a broker after sessionMs without a heartbeat.
func New(sessionMs int64) *Tracker {
	return &Tracker{sessionMs: sessionMs, sessions: map[int32]*session{}}
}

// TakeOver is Reset for a new active controller. It cannot know why its predecessor fenced a broker,
// so it unfences none that has yet to apply this image.
func (t *Tracker) TakeOver(image *metadata.Image, nowMs int64) {
	t.inherited = image.Index()
	t.Reset(nowMs)
}

// Reset gives every broker a whole session from now.
func (t *Tracker) Reset(nowMs int64) {
	t.lastTickMs = nowMs
	for _, s := range t.sessions {
		s.heardMs, s.keptUpMs = nowMs, nowMs
	}
}

// session starts the clock of a registration when it is first seen.
func (t *Tracker) session(b *metadata.Broker, nowMs int64) *session {
	s := t.sessions[b.ID]
	if s == nil || s.epoch != b.Epoch {
		s = &session{epoch: b.Epoch, heardMs: nowMs, keptUpMs: nowMs}
		t.sessions[b.ID] = s
	}
	return s
}

// Heartbeat renews a broker's session, and returns the command that its state calls for, or nil.
func (t *Tracker) Heartbeat(image *metadata.Image, beat Heartbeat, nowMs int64) (Verdict, metadata.Command) {
	b := image.Broker(beat.ID)
	if b == nil || b.Epoch != beat.Epoch {
		// A new controller's image may not have reached the registration yet.
		return Verdict{Stale: beat.Epoch <= int64(image.Index())}, nil
	}
	s := t.session(b, nowMs)
	s.heardMs = nowMs
	hasMadeHeadway := beat.Applied > s.applied || beat.Steps > s.steps
	if hasMadeHeadway || !t.isOvertaken(image, beat.Applied) {
		s.applied, s.steps, s.keptUpMs = beat.Applied, beat.Steps, nowMs
	}
	isStuck := nowMs-s.keptUpMs >= max(t.sessionMs, minStuckMs)
	awaitsUnfencing := b.Fenced && !b.ShuttingDown
	isCurrent := beat.Applied >= max(uint64(b.Epoch), t.inherited)
	switch {
	case beat.Stopping:
		return s.stop(image, b, beat.Applied)
	case beat.Unfit != "" || isStuck:
		return Verdict{}, fenceUnlessLast(image, b)
	case awaitsUnfencing && beat.Ready && isCurrent:
		return Verdict{}, metadata.UnfenceBroker{ID: b.ID, Epoch: b.Epoch}
	}
	return Verdict{}, nil
}

// isOvertaken reports whether a broker in service has applied more. Work that holds up all brokers alike counts against none.
func (t *Tracker) isOvertaken(image *metadata.Image, applied uint64) bool {
	return slices.ContainsFunc(image.Brokers(), func(other metadata.Broker) bool {
		s := t.sessions[other.ID]
		return !other.Fenced && s != nil && s.applied > applied
	})
}

// fenceUnlessLast leaves a broker in service if there is no other: what little it can still do is better than nothing.
func fenceUnlessLast(image *metadata.Image, b *metadata.Broker) metadata.Command {
	isSuccessor := func(other metadata.Broker) bool { return other.ID != b.ID && !other.Fenced }
	if b.Fenced || !slices.ContainsFunc(image.Brokers(), isSuccessor) {
		return nil
	}
	return metadata.FenceBroker{ID: b.ID, Epoch: b.Epoch}
}

// stop holds a broker back until it has applied the handover, and so sends its clients on to the new leaders.
// It is then fenced, which takes it out of clients' metadata without the wait for its session to end.
func (s *session) stop(image *metadata.Image, b *metadata.Broker, applied uint64) (Verdict, metadata.Command) {
	switch {
	case b.Fenced:
		return Verdict{MayStop: true}, nil
	case !b.ShuttingDown:
		return Verdict{}, metadata.ShutDownBroker{ID: b.ID, Epoch: b.Epoch}
	case s.handedOver == 0:
		s.handedOver = image.Index()
	}
	if applied < s.handedOver {
		return Verdict{}, nil
	}
	return Verdict{MayStop: true}, metadata.FenceBroker{ID: b.ID, Epoch: b.Epoch}
}

// Tick returns the commands that fence brokers whose sessions have ended. Call it many times per session:
// a gap of more than half of one counts as this node's own pause, in which it could hear nobody, and restarts the clocks.
func (t *Tracker) Tick(image *metadata.Image, nowMs int64) (commands []metadata.Command) {
	if t.paused(nowMs) {
		t.Reset(nowMs)
	}
	t.lastTickMs = nowMs
	maps.DeleteFunc(t.sessions, func(id int32, _ *session) bool { return image.Broker(id) == nil })
	for _, b := range t.Silent(image, nowMs, t.sessionMs) {
		commands = append(commands, metadata.FenceBroker{ID: b.ID, Epoch: b.Epoch})
	}
	return commands
}

func (t *Tracker) paused(nowMs int64) bool { return nowMs-t.lastTickMs > t.sessionMs/2 }

// Silent returns, by id, the unfenced brokers that have sent nothing for at least forMs.
func (t *Tracker) Silent(image *metadata.Image, nowMs, forMs int64) (silent []metadata.Broker) {
	for _, b := range image.Brokers() {
		if !b.Fenced && nowMs-t.session(&b, nowMs).heardMs >= forMs {
			silent = append(silent, b)
		}
	}
	return silent
}

// Refused returns the command that fences a broker whose port refuses connections, or nil if none is needed.
// Unlike silence, a refusal shows that the process is gone.
func (t *Tracker) Refused(image *metadata.Image, id int32, epoch int64) metadata.Command {
	if b := image.Broker(id); b == nil || b.Epoch != epoch || b.Fenced {
		return nil
	}
	return metadata.FenceBroker{ID: id, Epoch: epoch}
}
