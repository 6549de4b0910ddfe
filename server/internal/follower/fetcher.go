package follower

import (
	"errors"
	"math"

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

	entries []*entry
	byKey   map[key]*entry
	first   int // where a request without a session starts, so that every partition comes first at times

	request         wire.FetchRequest
	correlationID   int32
	sessionOutdated bool // the next request must be a full one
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

func (f *fetcher) retarget(targets []Target) {
	known, added := f.byKey, false
	f.entries, f.byKey = make([]*entry, len(targets)), make(map[key]*entry, len(targets))
	for i, target := range targets {
		e := known[key{target.Topic, target.Index}]
		if e == nil || e.Partition != target.Partition {
			e, added = newEntry(f, target.Partition), true
		}
		// New metadata may be just what an earlier failure lacked.
		e.Target, e.retryAtMs = target, 0
		f.entries[i], f.byKey[key{target.Topic, target.Index}] = e, e
	}
	if !added && len(known) == len(targets) {
		return
	}
	f.sessionOutdated = true
	// The leader may hold the request for a long while, and writes to the new partitions would wait.
	if added && f.phase == awaiting {
		f.disconnect(0)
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
		request.SessionEpoch = 0 // with the old id, which the leader then drops
	}
	full := request.SessionEpoch == 0
	waitMs, ready, throttled := settings.ReplicaFetchWaitMax.Milliseconds(), false, f.set.rate.Spent(nowMs)
	request.Reset()
	f.syncs.beginRequest(nowMs)
	if full {
		f.first++
	}
	for i := range f.entries {
		e := f.entries[(f.first+i)%len(f.entries)]
		position, following := e.follower.NextFetch()
		backingOff, overRate := e.retryAtMs > nowMs, e.Throttled && throttled
		if !following || backingOff || overRate {
			waitMs = min(waitMs, max(e.retryAtMs-nowMs, settings.ReplicaFetchBackoff.Milliseconds(), 1))
			if e.inSession && !full {
				request.Forget(e.Topic, e.Index)
			}
			continue
		}
		start, unsynced, diskIsFull := e.follower.SavedStart(), e.follower.Unsynced(), e.follower.Full()
		ready, f.syncs.owed = true, f.syncs.owed || unsynced > 0
		leaderKnows := e.inSession && position == e.asked && start == e.toldStart && unsynced == e.toldUnsynced && diskIsFull == e.toldFull
		if full || !leaderKnows {
			request.Want(e.Topic, wire.FetchPartition{
				Index: e.Index, CurrentLeaderEpoch: position.LeaderEpoch, Offset: position.Offset,
				LastFetchedEpoch: position.LastFetchedEpoch, LogStartOffset: start, MaxBytes: settings.ReplicaFetchMaxBytes, Unsynced: unsynced, Full: diskIsFull,
			})
		}
		e.asked, e.toldStart, e.toldUnsynced, e.toldFull, e.included = position, start, unsynced, diskIsFull, true
	}
	if !ready {
		f.enter(idle, nowMs+max(waitMs, 1))
		return
	}
	for _, e := range f.entries {
		e.inSession, e.included = e.included, false
	}
	waitMs = min(waitMs, f.syncs.longestWaitMs(nowMs))
	request.ReplicaID, request.ReplicaEpoch = f.set.self.ID, f.set.self.Epoch
	request.MaxWaitMs, request.MinBytes, request.MaxBytes = int32(waitMs), settings.ReplicaFetchMinBytes, settings.ReplicaFetchResponseMaxBytes
	f.correlationID++
	f.set.scratch = request.EncodeAsFollower(f.set.scratch[:0], f.correlationID)
	f.conn.Write(f.set.scratch)
	f.sessionOutdated = false
	f.enter(awaiting, nowMs+waitMs+settings.ReplicaSocketTimeout.Milliseconds())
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
		expected := e != nil && e.inSession && !e.storing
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
