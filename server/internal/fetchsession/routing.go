package fetchsession

import (
	"maps"
	"slices"

	"millrace/engine"
	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
)

// Reader is what the requests of a session have to share for its routing to stay valid.
type Reader struct {
	Listener                  string
	IsFollower                bool
	Follower                  metadata.Member
	ReadCommitted, AnyReplica bool
}

// routing ties a session's entries to the engine from one request to the next, so that a request pays only for those that change.
type routing struct {
	work     *engine.Fetch // nil while the session is suspended
	reader   Reader
	rack     string
	routedBy *catalog.Snapshot
}

// Work returns the session's standing fetch. If the reader is not that of the last request, it is a new one, and all entries are outdated.
func (s *Session) Work(t *engine.Thread, reader Reader, rack []byte) *engine.Fetch {
	if !reader.AnyReplica {
		rack = nil
	}
	if s.work != nil && s.reader == reader && s.rack == string(rack) {
		return s.work
	}
	s.endWork(t)
	work := engine.NewStandingFetch()
	work.ReadCommitted, work.AnyReplica = reader.ReadCommitted, reader.AnyReplica
	if reader.IsFollower {
		work.Follower = new(reader.Follower)
	}
	s.routing = routing{work: work, reader: reader, rack: string(rack)}
	return work
}

func (s *Session) endWork(t *engine.Thread) {
	if s.work == nil {
		return
	}
	for _, entry := range s.byKey {
		s.unroute(entry)
	}
	t.EndFetch(s.work)
	s.routing = routing{}
}

func (s *Session) unroute(entry *Entry) {
	if entry.Part != nil {
		s.work.Exclude(entry.Part)
	}
	entry.Routed, entry.Part = nil, nil
}

// Route has the next request read an entry from a replica, which may be nil. The caller then fills in the entry's Part.
func (s *Session) Route(entry *Entry, partition *engine.Partition) {
	if entry.Part != nil && entry.Part.Partition != partition {
		s.work.Exclude(entry.Part)
		entry.Part = nil
	}
	if entry.Part == nil {
		entry.Part = &engine.FetchPart{Partition: partition, Rank: entry.rank, Entry: entry}
	}
	s.work.Include(entry.Part)
}

// AppendOutdated adds the entries that may lead elsewhere under a snapshot. The caller has to route them by it.
func (s *Session) AppendOutdated(entries []*Entry, snapshot *catalog.Snapshot) []*Entry {
	earlier := s.routedBy
	if earlier == snapshot {
		return entries
	}
	s.routedBy = snapshot
	if snapshot.DiffersBeyondTopics(earlier) {
		return slices.AppendSeq(entries, maps.Values(s.byKey))
	}
	for _, part := range s.work.Answered() { // It has all entries that lead nowhere.
		if part.Partition == nil {
			entries = append(entries, entryOf(part))
		}
	}
	for before := range snapshot.ChangesSince(earlier) {
		if before != nil {
			entries = s.appendEntriesOf(entries, before)
		}
	}
	return entries
}

// appendEntriesOf goes through the topic or through the session, whichever is smaller.
func (s *Session) appendEntriesOf(entries []*Entry, t *catalog.Topic) []*Entry {
	named := Topic{Name: t.Name}
	if s.usesIDs {
		named = Topic{ID: t.ID}
	}
	if len(s.byKey) < len(t.Partitions) {
		for _, entry := range s.byKey {
			if entry.Topic == named {
				entries = append(entries, entry)
			}
		}
		return entries
	}
	for index := range t.Partitions {
		if entry := s.byKey[key{named, int32(index)}]; entry != nil {
			entries = append(entries, entry)
		}
	}
	return entries
}

// AppendAnswered adds the entries that the engine has looked at for the request, in the order in which they are served.
func (s *Session) AppendAnswered(entries []*Entry) []*Entry {
	for _, part := range s.work.Answered() {
		entries = append(entries, entryOf(part))
	}
	return entries
}

func entryOf(part *engine.FetchPart) *Entry {
	entry, _ := part.Entry.(*Entry)
	return entry
}
