// Package group is the group coordinator: who is in each group, under the classic protocol or the
// consumer protocol, and the offsets that groups have committed.
//
// A Machine holds the groups of one partition of __consumer_offsets. Its methods take Kafka's requests
// and run in its shard's events. They copy whatever bytes of a request they keep.
package group

import (
	"crypto/rand"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator"
	"millrace/internal/kafka/errcode"
	"millrace/internal/sys/quiet"
)

// maxTextBytes is the longest string that a record, or a response of an old version, can hold.
const maxTextBytes = math.MaxInt16

// Machine is the groups of one partition.
type Machine struct {
	*Shared
	shard   *coordinator.Shard
	account *account
	image   *view
	handled view // the counters that the groups and offsets reflect

	groups       map[string]*group
	transactions map[int64]map[pendingKey]struct{} // by producer
	loading      map[string]*storedGroup           // nil once loaded
	warnings     quiet.Limiter
}

// NewMachine returns a machine that is ready to replay its partition.
func (c *Shared) NewMachine(shard *coordinator.Shard) *Machine {
	return &Machine{
		Shared: c, shard: shard, account: c.budget.open(shard.Context()),
		handled:      view{topicChanges: -1, topicDeletions: -1},
		groups:       make(map[string]*group),
		transactions: make(map[int64]map[pendingKey]struct{}),
		loading:      make(map[string]*storedGroup),
	}
}

// Refresh brings the machine up to the newest metadata.
func (m *Machine) Refresh() {
	previous := m.image
	m.image = m.latest.Load()
	if !m.shard.Writable() { // it becomes so with new metadata
		return
	}
	if m.handled.topicChanges == m.image.topicChanges { // A deletion is a change too.
		return
	}
	changes := m.changesSince(previous)
	if m.handled.topicDeletions != m.image.topicDeletions {
		m.dropOffsetsOfDeletedTopics(changes)
	}
	m.handled.topicDeletions = m.image.topicDeletions
	for _, g := range m.groups {
		consumers, ok := g.members.(*consumerGroup)
		if !ok {
			continue
		}
		if !changes.concern(consumers) {
			consumers.passOverChanges()
			continue
		}
		if err := m.checkBudget(memberBytes, 1); err != nil { // more topics take more memory
			return
		}
		consumers.followTopics()
	}
	m.handled.topicChanges = m.image.topicChanges
}

// Holds reports whether a group belongs to this machine's partition.
func (m *Machine) Holds(id string) bool {
	return coordinator.PartitionFor(id, m.shard.Partitions()) == m.shard.Index()
}

// Client is where a request came from.
type Client struct{ ID, Host string }

// group is what outlasts a change of protocol.
type group struct {
	id      string
	members membership
	offsets map[topicPartition]offset
	pending map[topicPartition]map[int64]offset // by producer
	// highestIndex is the highest index of a partition for which it has had an offset.
	highestIndex int32
	// topicsRead is as of the last noteTopicsRead.
	topicsRead topicSet
}

// membership is a group's members: a *classicGroup or a *consumerGroup. Both serve the classic APIs.
type membership interface {
	isEmpty() bool
	listing() kmsg.ListGroupsResponseGroup

	join(j *joinAttempt)
	sync(request *kmsg.SyncGroupRequest, reply func(*kmsg.SyncGroupResponse))
	heartbeat(who identity, generation int32) errcode.Code
	leave(leavers []identity) []errcode.Code

	// admit says whether a commit may be stored.
	admit(c *Commit) errcode.Code
	// topicsRead returns the topics whose offsets are in use.
	topicsRead() topicSet
	// idleSinceMs returns when an unused offset's retention began, or false if it has not.
	idleSinceMs(o offset) (int64, bool)

	// erase deletes the records of an empty group, and frees what it holds.
	erase()
}

// ensureGroup returns a group, making an empty classic one if there is none.
func (m *Machine) ensureGroup(id string) *group {
	g := m.groups[id]
	if g == nil {
		g = &group{id: id}
		g.members = m.newClassicGroup(g)
		m.groups[id] = g
		m.account.add(groupCount, 1)
		m.account.add(memberBytes, len(id))
	}
	return g
}

// checkGroupBudget says whether a group exists or may be made.
func (m *Machine) checkGroupBudget(id string) error {
	if m.groups[id] != nil {
		return nil
	}
	if err := m.checkBudget(groupCount, 1); err != nil {
		return err
	}
	return m.checkBudget(memberBytes, len(id))
}

func (m *Machine) forgetGroup(g *group) {
	delete(m.groups, g.id)
	m.account.add(groupCount, -1)
	m.account.add(memberBytes, -len(g.id))
}

// write stores records whose loss a later load makes up for.
func (m *Machine) write(records ...coordinator.Record) {
	if err := m.shard.Write(records...); err != nil {
		m.warn("a group's record is too large to be stored")
	}
}

// warn tells the operator what most group responses have no field for, at most once a minute.
func (m *Machine) warn(message string, attributes ...any) {
	allowed, _ := m.warnings.Allow(quiet.OnceAMinute, time.Now().UnixMilli())
	if allowed {
		m.logger.Warn(message, attributes...)
	}
}

// newMemberID returns an id that shows people whose it is.
func newMemberID(owner string) string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // it never fails
	return fmt.Sprintf("%.255s-%x-%x-%x-%x-%x", owner, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
}

func anyTooLong(texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return len(text) > maxTextBytes })
}

func textOf(text *string) string {
	if text == nil {
		return ""
	}
	return *text
}

func nullIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }
