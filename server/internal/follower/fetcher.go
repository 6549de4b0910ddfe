package follower

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/netpoll"
	"millrace/server/internal/wire"
)

// reportedFailure is the failure in a row that is logged. Fewer are routine when a leader changes.
const reportedFailure = 6

type phase uint8

const (
	disconnected phase = iota // dials when due
	dialling
	idle     // asks when due
	syncing  // asks when due, or when a sync ends
	awaiting // gives up when due
	storing
	stopped
)

// fetcher has one request to one leader under way at a time.
type fetcher struct {
	set     *Set
	leader  int32
	address string

	phase   phase
	dueMs   int64
	conn    *netpoll.Conn
	backoff backoff

	byKey map[key]*entry
	// due are the entries that the next request has to look at. The leader knows all that there is to know of the others.
	due                []*entry
	targets, inSession int // how many entries are not removed, and how many the leader has

	request         wire.FetchRequest
	correlationID   int32
	sessionOutdated bool // the next request must be a full one
	sessionsBegun   int
	nudged          bool // the leader has been asked to answer the request that it holds
	response        wire.LeaderResponse
	frame           *netpoll.Frame // while storing
	unstored        int
	syncs           syncs
}

type key struct {
	topic metadata.TopicID
	index int32
}

func (f *fetcher) nowMs() int64 { return f.set.pinned.SteadyMs() }

func (f *fetcher) enter(next phase, dueMs int64) { f.phase, f.dueMs = next, dueMs }

// add begins to copy a partition, or takes in what has changed about one that is being copied.
func (f *fetcher) add(target Target) {
	e := f.byKey[key{target.Topic, target.Index}]
	if e == nil {
		if f.byKey == nil {
			f.byKey = make(map[key]*entry)
		}
		e = newEntry(f)
		f.byKey[key{target.Topic, target.Index}] = e
	}
	if e.Partition != target.Partition || e.isRemoved {
		e.attach(target.Partition)
		f.nudge()
	}
	// New metadata may be just what an earlier failure lacked.
	e.Target, e.retryAtMs = target, 0
	e.markDue()
}

// remove stops copying a partition. Its entry stays until the leader has been told.
func (f *fetcher) remove(topic metadata.TopicID, index int32) {
	if e := f.byKey[key{topic, index}]; e != nil && !e.isRemoved {
		e.isRemoved = true
		f.targets--
		e.markDue()
	}
}

// isEmpty reports whether it has nothing to copy.
func (f *fetcher) isEmpty() bool { return f.targets == 0 }

// nudge is for a new partition. The leader may hold the request for a long while, and writes to that partition would wait.
func (f *fetcher) nudge() {
	switch {
	case f.phase == idle:
		f.dueMs = 0
	case f.phase == awaiting && !f.nudged:
		f.nudged = true
		f.conn.Write(wire.Nudge)
	}
}

func (f *fetcher) stop() {
	f.hangUp()
	f.enter(stopped, never)
}

func (f *fetcher) hangUp() {
	if f.conn != nil {
		f.conn.Abort()
		f.conn = nil
	}
}

// disconnect drops the connection. Records that are being stored keep the next one waiting.
func (f *fetcher) disconnect(retryInMs int64) {
	f.hangUp()
	f.sessionOutdated = true
	if f.phase != storing {
		f.enter(disconnected, f.nowMs()+retryInMs)
	}
}

func (f *fetcher) fail(reason error) {
	f.disconnect(f.backoff.nextMs(f.set.settings.ReplicaFetchBackoff))
	if f.backoff.failures == reportedFailure {
		f.set.logger.Warn("cannot fetch from a leader; still trying", "leader", f.leader, "address", f.address, "error", reason.Error())
	}
}

func (f *fetcher) step() {
	switch f.phase {
	case disconnected:
		f.enter(dialling, never)
		f.set.loop.Dial(f.address, f.set.dialling, f.connected, func(err error) {
			if f.phase == dialling {
				f.fail(err)
			}
		})
	case idle, syncing:
		f.ask()
	case awaiting:
		f.fail(errors.New("no response within replica.socket.timeout.ms"))
	case dialling, storing, stopped:
	}
}

func (f *fetcher) connected(conn *netpoll.Conn) netpoll.Session {
	if f.phase == dialling {
		f.conn = conn
		f.enter(idle, 0)
	} else {
		conn.Abort()
	}
	return link{f, conn}
}

// ask sends the next request, or waits if no partition is ready to be asked for.
func (f *fetcher) ask() {
	settings, request, nowMs := f.set.settings, &f.request, f.nowMs()
	if f.sessionOutdated {
		f.beginSession()
	}
	request.Reset()
	f.syncs.beginRequest(nowMs)
	waitMs, overRate := settings.ReplicaFetchWaitMax.Milliseconds(), f.set.rate.Spent(nowMs)
	for _, e := range f.due {
		if asked := e.addTo(request, nowMs, overRate); !asked && !e.isRemoved {
			waitMs = min(waitMs, max(e.retryAtMs-nowMs, settings.ReplicaFetchBackoff.Milliseconds(), 1))
		}
	}
	f.due = slices.DeleteFunc(f.due, (*entry).restIfTold)
	if f.inSession == 0 {
		f.sessionOutdated = true // The leader has not heard what was dropped.
		f.enter(idle, nowMs+max(waitMs, 1))
		return
	}
	waitMs = min(waitMs, f.syncs.longestWaitMs(nowMs))
	request.ReplicaID, request.ReplicaEpoch = f.set.self.ID, f.set.self.Epoch
	request.MaxWaitMs, request.MinBytes, request.MaxBytes = int32(waitMs), settings.ReplicaFetchMinBytes, settings.ReplicaFetchResponseMaxBytes
	f.correlationID = f.correlationID%math.MaxInt32 + 1
	f.set.scratch = request.EncodeAsFollower(f.set.scratch[:0], f.correlationID)
	f.conn.Write(f.set.scratch)
	f.sessionOutdated, f.nudged = false, false
	f.enter(awaiting, nowMs+waitMs+settings.ReplicaSocketTimeout.Milliseconds())
}

// beginSession has the next request name every partition.
func (f *fetcher) beginSession() {
	f.request.SessionEpoch = 0 // with the old id, which the leader then drops
	f.inSession = 0
	for _, e := range f.byKey {
		e.inSession = false
		e.markDue()
	}
	// A leader may have no room for a session. Each partition comes first at times, so that none starves.
	f.sessionsBegun++
	slices.SortFunc(f.due, func(a, b *entry) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Index, b.Index)) })
	if len(f.due) > 0 {
		first := f.sessionsBegun % len(f.due)
		f.due = slices.Concat(f.due[first:], f.due[:first])
	}
}

func (f *fetcher) answered(frame *netpoll.Frame) {
	response := &f.response
	if err := response.Decode(frame.Bytes(), f.correlationID); err != nil {
		frame.Release()
		f.fail(err)
		return
	}
	f.backoff = backoff{}
	f.request.SessionID, f.request.SessionEpoch = response.SessionID, f.request.SessionEpoch%math.MaxInt32+1
	f.sessionOutdated = f.sessionOutdated || response.Code != errcode.None || response.SessionID == 0
	f.enter(storing, never)
	f.frame, f.unstored = frame, 1
	for i := range response.Partitions {
		result := &response.Partitions[i]
		e := f.byKey[key{result.Topic, result.Index}]
		expected := e != nil && e.isExpected()
		if expected {
			e.store(result)
		}
	}
	clear(response.Partitions)
	f.stored()
}

// stored counts down the partitions of a response. After the last, the next request goes out.
func (f *fetcher) stored() {
	f.unstored--
	if f.unstored > 0 {
		return
	}
	f.frame.Release()
	f.frame = nil
	switch {
	case f.phase == stopped:
	case f.conn == nil:
		f.enter(disconnected, 0)
	case f.syncs.worthWaitingFor():
		f.enter(syncing, f.nowMs()+syncPatienceMs)
	default:
		f.ask()
	}
}

// link is one connection of a fetcher, which may have moved on to another.
type link struct {
	fetcher *fetcher
	conn    *netpoll.Conn
}

func (l link) Frame(frame *netpoll.Frame) {
	if wire.AnswersNudge(frame.Bytes()) {
		frame.Release()
		return
	}
	if f := l.fetcher; f.conn == l.conn && f.phase == awaiting {
		f.answered(frame)
		return
	}
	frame.Release()
	l.Closed(errors.New("the leader sent a frame unasked"))
}

func (l link) InputEnded(reason error) { l.Closed(reason) }

func (l link) Closed(reason error) {
	if reason == nil {
		reason = errors.New("the connection was closed")
	}
	if l.fetcher.conn == l.conn {
		l.fetcher.fail(reason)
	}
}
