package api

import (
	"weak"

	"millrace/internal/config"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/catalog"
	"millrace/server/internal/fetchsession"
)

// Session epochs with a meaning of their own. Both ask for a full response.
const (
	epochNoSession  = -1
	epochNewSession = 0
)

const (
	// The node's memory over fetchSessionsShare is for the sessions of consumers, and as much again for those of followers.
	fetchSessionsShare = 16
	// A follower has a session for each of its threads, so this is enough for a thousand brokers with 64 each.
	followerSessionSlots = 64 << 10
)

// fetchSessionCaches keep the followers apart, so that neither they nor the consumers can crowd out the other.
type fetchSessionCaches struct{ consumers, followers *fetchsession.Cache }

func newFetchSessionCaches(settings *config.Broker) fetchSessionCaches {
	memoryBytes := settings.MemoryBytes / fetchSessionsShare
	return fetchSessionCaches{
		consumers: fetchsession.NewCache(settings.FetchSessionSlots, memoryBytes),
		followers: fetchsession.NewCache(followerSessionSlots, memoryBytes),
	}
}

// updateFetchSession continues, ends or begins a fetch session, as the request's epoch says. If that leaves
// the exchange with a session, its entries are those that the request names.
func (x *fetchExchange) updateFetchSession(snapshot *catalog.Snapshot) errcode.Code {
	s, request, cache := x.session, &x.request, x.session.fetchSessions.consumers
	if x.isFollower() && s.conn.Access.MayReplicate(snapshot) {
		cache = s.fetchSessions.followers
	}
	found, code := x.findFetchSession(cache)
	if found == nil {
		return code
	}
	x.eachPartition(snapshot, request.Topics, func(topic fetchsession.Topic, i int) {
		x.entries = append(x.entries, found.Want(topic, request.Partitions[i]))
	})
	if x.incremental {
		x.eachPartition(snapshot, request.ForgottenTopics, func(topic fetchsession.Topic, i int) {
			found.Forget(topic, request.ForgottenPartitions[i])
		})
	}
	isEmpty := found.Len() == 0
	if fits := cache.Commit(s.pinned, found); fits {
		x.fetchSession = found
		s.enterFetchSession(found)
		return errcode.None
	}
	outgrown := x.incremental && !isEmpty
	clear(x.entries)
	x.entries, x.incremental = x.entries[:0], false
	if outgrown {
		return errcode.FetchSessionIDNotFound
	}
	return errcode.None
}

func (x *fetchExchange) findFetchSession(cache *fetchsession.Cache) (*fetchsession.Session, errcode.Code) {
	s, request := x.session, &x.request
	owner := s.conn.Access.Identity.Client
	x.incremental = request.SessionEpoch != epochNoSession && request.SessionEpoch != epochNewSession
	if x.incremental {
		return cache.Acquire(s.pinned, s.fetchSession.Value(), owner, request.SessionID, request.SessionEpoch, x.namesTopicsByID())
	}
	if request.SessionID != 0 {
		cache.Remove(s.pinned, owner, request.SessionID)
	}
	if request.SessionEpoch == epochNewSession {
		return cache.Create(s.pinned, owner, x.namesTopicsByID(), s.pinned.NowMs()), errcode.None
	}
	return nil, errcode.None
}

// routeFetchSession routes the entries that the request names, and those that a change of the metadata bears on.
func (x *fetchExchange) routeFetchSession(snapshot *catalog.Snapshot) {
	x.work = x.fetchSession.Work(x.session.pinned, x.reader(), x.request.Rack)
	x.work.MaxWaitMs = int64(x.request.MaxWaitMs)
	x.entries = x.fetchSession.AppendOutdated(x.entries, snapshot)
	router := fetchRouter{x: x, snapshot: snapshot}
	for _, entry := range x.entries {
		if entry.IsInSession() {
			partition, code := router.find(entry)
			x.fetchSession.Route(entry, partition)
			router.fill(entry, code)
		}
	}
}

// enterFetchSession notes which one the connection uses. Only that one stays routed.
func (s *session) enterFetchSession(entered *fetchsession.Session) {
	if s.fetchSession.Value() != entered {
		s.leaveFetchSession()
		s.fetchSession = weak.Make(entered)
	}
}

// leaveFetchSession keeps a session that may never be used again from holding on to deleted partitions.
// A consumer may go on with it over another connection, but a follower always begins anew.
func (s *session) leaveFetchSession() {
	left := s.fetchSession.Value()
	switch {
	case left == nil:
	case s.fetchSessions.followers.Made(left):
		s.fetchSessions.followers.Remove(s.pinned, s.conn.Access.Identity.Client, left.ID())
	default:
		left.Suspend(s.pinned)
	}
}
