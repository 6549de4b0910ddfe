//go:build interop

package differential

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// A session is a client's side of an incremental fetch session on a stocked topic.
type session struct {
	*probe
	label   string
	version int16
	topic   kafkatest.Topic
	id      int32
	epoch   int32 // of the next request
}

// next sends the session's next request, which by itself changes nothing in the session.
func (s *session) next(label string, edits ...fetchEdit) {
	s.t.Helper()
	req := kafkatest.FetchRequest(s.version, s.topic, 0, 0)
	req.Topics, req.SessionID, req.SessionEpoch = nil, s.id, s.epoch
	reply, ok := s.ask(s.label+" "+label, with(req, edits...)).(*kmsg.FetchResponse)
	if ok && reply.ErrorCode == 0 && reply.SessionID != 0 {
		s.id, s.epoch = reply.SessionID, req.SessionEpoch+1
	}
}

// at adds a partition to the session, or moves its offset.
func (s *session) at(partition int32, offset int64) fetchEdit {
	return alsoFetch(s.topic, partition, offset)
}

func (s *session) forget(partitions ...int32) fetchEdit {
	return func(r *kmsg.FetchRequest) {
		r.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: s.topic.Name, TopicID: s.topic.ID, Partitions: partitions}}
	}
}

// openCaughtUp opens the session at the end of two partitions.
func (s *session) openCaughtUp() { s.next("open", s.at(mixed, 5), s.at(empty, 0)) }

func sessionEpoch(epoch int32) fetchEdit {
	return func(r *kmsg.FetchRequest) { r.SessionEpoch = epoch }
}

func sessionID(id int32) fetchEdit { return func(r *kmsg.FetchRequest) { r.SessionID = id } }

// sessionScripts run once with topic names and once with topic ids.
var sessionScripts = []struct {
	name string
	run  func(s *session)
}{
	{"only changes are sent", func(s *session) {
		s.next("open", s.at(mixed, 0), s.at(even, 3), s.at(empty, 0))
		s.next("unread data again")
		s.next("caught up", s.at(mixed, 5))
		s.fill(s.topic, empty, threeRecords())
		s.next("new data")
		s.next("caught up again", s.at(empty, 3))
	}},
	{"partitions come and go", func(s *session) {
		s.openCaughtUp()
		s.next("add one without data", s.at(even, 3))
		s.next("forget two and one never added", s.forget(mixed, empty, zstd))
		s.fill(s.topic, mixed, threeRecords())
		s.next("data for a forgotten one")
		s.next("add it again", s.at(mixed, 5))
		s.next("add and forget at once", s.at(zstd, 0), s.forget(zstd, mixed))
	}},
	{"forgetting everything ends it", func(s *session) {
		s.openCaughtUp()
		s.next("forget all", s.forget(mixed, empty))
		s.next("afterwards")
	}},
	{"partitions take turns under a limit", func(s *session) {
		s.next("open", s.at(mixed, 0), s.at(even, 0), s.at(zstd, 0), maxBytes(1))
		for _, label := range []string{"second", "third", "fourth", "fifth"} {
			s.next(label, maxBytes(1))
		}
	}},
	{"a new high watermark is sent without data", func(s *session) {
		s.openCaughtUp()
		s.fill(s.topic, mixed, threeRecords())
		s.fill(s.topic, empty, threeRecords())
		s.next("room for one", maxBytes(1))
	}},
	{"a partition's limit is remembered", func(s *session) {
		s.next("open", s.at(even, 0), partitionMaxBytes(200))
		s.next("same limit")
		s.next("new limit", s.at(even, 0), partitionMaxBytes(400))
		s.next("new limit again")
	}},
	{"errors are repeated", func(s *session) {
		s.next("open", s.at(mixed, 9), s.at(empty, 0), s.at(unknown, 0))
		s.next("again")
		s.next("one corrected", s.at(mixed, 5))
		s.next("quiet but for the other")
	}},
	{"an unknown topic", func(s *session) {
		s.next("open", s.at(empty, 0), alsoFetch(s.missingTopic(), 0, 0))
		s.next("again")
	}},
	{"its topic is deleted", func(s *session) {
		s.openCaughtUp()
		s.setup.Do(deleteByName(6, s.topic.Name))
		s.settle()
		s.next("afterwards")
	}},
	{"its topic is created anew", func(s *session) {
		s.openCaughtUp()
		s.setup.Do(deleteByName(6, s.topic.Name))
		s.settle()
		s.setup.CreateTopic(s.topic.Name, 4)
		s.next("afterwards")
	}},
	{"it waits for data", func(s *session) {
		s.openCaughtUp()
		s.next("in vain", waitFor(1, shortWait))
		s.fill(s.topic, empty, threeRecords())
		s.next("with data", waitFor(1, endlessWait))
	}},
	{"it outlives its connection", func(s *session) {
		s.openCaughtUp()
		s.connection().Close()
		s.conn = nil
		s.next("on a new connection", s.at(even, 2))
	}},
	{"wrong epochs", func(s *session) {
		s.openCaughtUp()
		s.next("ahead", sessionEpoch(2), s.at(even, 0))
		s.next("right")
		s.next("repeated", sessionEpoch(1))
		s.next("negative", sessionEpoch(-2))
		s.next("right again")
	}},
	{"unknown ids", func(s *session) {
		s.next("incremental", sessionID(12345), sessionEpoch(1), s.at(mixed, 4), waitFor(1<<20, endlessWait))
		s.next("incremental with id 0", sessionEpoch(1), s.at(mixed, 4))
		s.next("closing", sessionID(12345), sessionEpoch(-1), s.at(mixed, 4))
		s.next("opening", sessionID(12345), s.at(mixed, 4))
	}},
	{"epoch -1 closes it", func(s *session) {
		s.openCaughtUp()
		s.next("close", sessionEpoch(-1), s.at(even, 2))
		s.next("afterwards")
	}},
	{"epoch 0 replaces it", func(s *session) {
		s.openCaughtUp()
		old := s.id
		s.next("reopen", sessionEpoch(0), s.at(even, 2))
		s.next("the old one", sessionID(old))
		s.next("the new one")
	}},
	{"opened without partitions", func(s *session) {
		s.next("open")
		s.next("add one", s.at(mixed, 4))
	}},
	{"switching between names and ids", func(s *session) {
		s.openCaughtUp()
		s.next("switched", func(r *kmsg.FetchRequest) { r.Version = 12 + 13 - r.Version })
		s.next("switched back")
	}},
}

func (p *probe) newSession(label string, version int16) *session {
	return &session{probe: p, label: label, version: version, topic: p.stockedTopic()}
}

func fetchSessionScenarios() []scenario {
	scenarios := []scenario{{"every version", func(p *probe) {
		for label, version := range versions(7, 18) {
			s := p.newSession(label, version)
			s.openCaughtUp()
			s.next("change", s.at(even, 2), s.forget(empty))
			s.next("wrong epoch", sessionEpoch(9))
			s.next("close", sessionEpoch(-1))
		}
	}}}
	for _, script := range sessionScripts {
		scenarios = append(scenarios, scenario{script.name, func(p *probe) {
			for label, version := range versions(12, 13) {
				script.run(p.newSession(label, version))
			}
		}})
	}
	return scenarios
}
