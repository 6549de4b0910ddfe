package quorum

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"millrace/internal/kafka/errcode"
	"millrace/internal/transport/peer"
)

// raftTransport is the raft.Transport on the controller port.
type raftTransport struct {
	member   *Member
	inbox    chan raft.RPC
	progress progress
}

// envelope names the member that a message is for. One that took over its address must not answer in its place.
type envelope[Message any] struct {
	To       Key
	Message  Message
	Snapshot []byte `json:",omitempty"`
}

func newTransport(m *Member) *raftTransport {
	return &raftTransport{member: m, inbox: make(chan raft.RPC), progress: progress{logger: m.options.Logger, of: map[Key]Progress{}}}
}

func (t *raftTransport) serve(server *peer.Server) {
	receive[raft.AppendEntriesRequest](t, server, peer.AppendEntries)
	receive[raft.RequestVoteRequest](t, server, peer.RequestVote)
	receive[raft.RequestPreVoteRequest](t, server, peer.RequestPreVote)
	receive[raft.InstallSnapshotRequest](t, server, peer.InstallSnapshot)
	receive[raft.TimeoutNowRequest](t, server, peer.TimeoutNow)
}

func receive[Message any](t *raftTransport, server *peer.Server, method peer.Method) {
	peer.Handle(server, method, func(ctx context.Context, _ peer.Identity, e envelope[Message]) (any, error) {
		if err := t.checkExpected(e.To, any(&e.Message).(raft.WithRPCHeader).GetRPCHeader()); err != nil {
			return nil, err
		}
		if err := t.member.checkCandidate(&e.Message); err != nil {
			return nil, err
		}
		if !isWellFormed(&e.Message) {
			return nil, errcode.Errorf(errcode.InvalidRequest, "the message is malformed")
		}
		if fault := t.member.Fault(); fault != nil {
			return nil, errcode.Errorf(errcode.KafkaStorageError, "it %v", fault)
		}
		reply, err := t.deliver(ctx, &e.Message, e.Snapshot)
		if err != nil {
			return nil, err
		}
		return reply, t.member.store.Flush()
	})
}

// checkExpected refuses a message for the member's predecessor. It refuses any for the only voter, whom nobody else can lead:
// one of the two has an outdated idea of the voters, and their logs must not be mixed.
func (t *raftTransport) checkExpected(to Key, header raft.RPCHeader) error {
	own := t.member.key
	switch {
	case to != own:
		t.member.noteCaller(header)
		return errcode.Errorf(errcode.InvalidRequest, "its address now belongs to node %d with directory %s", own.Node, own.Directory)
	case t.member.seats().hasSoleVoter(own):
		t.member.noteCaller(header)
		return errcode.Errorf(errcode.InvalidRequest, "it takes itself for the only voter")
	}
	return nil
}

// isWellFormed keeps from Raft what it would store and then panic at.
func isWellFormed(message any) (ok bool) {
	defer func() { _ = recover() }() // ok is then still false.
	switch m := message.(type) {
	case *raft.InstallSnapshotRequest:
		raft.DecodeConfiguration(m.Configuration)
	case *raft.AppendEntriesRequest:
		for i, entry := range m.Entries {
			if entry == nil || entry.Index != m.PrevLogEntry+1+uint64(i) || entry.Type > raft.LogConfiguration {
				return false
			}
			if entry.Type == raft.LogConfiguration {
				raft.DecodeConfiguration(entry.Data)
			}
		}
	}
	return true
}

// deliver hands a message to this node's Raft.
func (t *raftTransport) deliver(ctx context.Context, message any, snapshot []byte) (any, error) {
	reply := make(chan raft.RPCResponse, 1)
	select {
	case t.inbox <- raft.RPC{Command: message, Reader: bytes.NewReader(snapshot), RespChan: reply}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	select {
	case r := <-reply:
		return r.Response, r.Error
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func send[Message, Reply any](t *raftTransport, to Seat, method peer.Method, e envelope[Message], reply *Reply) (err error) {
	m := t.member
	if err := m.checkCandidate(e.Message); err != nil {
		return err
	}
	ctx := m.alive
	if method != peer.InstallSnapshot {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, max(m.timeout(), time.Second))
		defer cancel()
	}
	e.To = to.Key
	*reply, err = peer.Call[Reply](ctx, m.finder.Client, m.finder.addressOf(to), method, e)
	if err != nil {
		m.finder.forgetAnswer(to.Key)
	}
	return err
}

// AppendEntries repeats a failed message for as long as it is wanted. Told of each failure, Raft
// would back off for up to ten seconds, and leave a restarted node waiting that long.
func (t *raftTransport) AppendEntries(_ raft.ServerID, target raft.ServerAddress, request *raft.AppendEntriesRequest, reply *raft.AppendEntriesResponse) error {
	m, to := t.member, parseSeat(target)
	for {
		for m.isSidelined() {
			if !Sleep(m.alive, contactInterval) {
				return ErrNotLeader
			}
		}
		err := send(t, to, peer.AppendEntries, envelope[*raft.AppendEntriesRequest]{Message: request}, reply)
		if err == nil {
			matched := request.PrevLogEntry + uint64(len(request.Entries))
			if !reply.Success {
				matched = 0
			}
			t.progress.reached(to.Key, matched, m.raft.CommitIndex())
			return nil
		}
		failed := time.Now()
		if !Sleep(m.alive, contactInterval) {
			return err
		}
		stillLeads := m.raft.State() == raft.Leader && m.raft.CurrentTerm() == request.Term
		if !stillLeads {
			return err
		}
		var seated bool
		to, seated = m.seats().find(to.Key)
		if !seated {
			return err
		}
		t.progress.missed(to, failed, err)
	}
}

func (t *raftTransport) RequestVote(_ raft.ServerID, target raft.ServerAddress, request *raft.RequestVoteRequest, reply *raft.RequestVoteResponse) error {
	t.member.election.beginCampaign() // It may be one that Raft began itself.
	return send(t, parseSeat(target), peer.RequestVote, envelope[*raft.RequestVoteRequest]{Message: request}, reply)
}

func (t *raftTransport) RequestPreVote(_ raft.ServerID, target raft.ServerAddress, request *raft.RequestPreVoteRequest, reply *raft.RequestPreVoteResponse) error {
	return send(t, parseSeat(target), peer.RequestPreVote, envelope[*raft.RequestPreVoteRequest]{Message: request}, reply)
}

func (t *raftTransport) TimeoutNow(_ raft.ServerID, target raft.ServerAddress, request *raft.TimeoutNowRequest, reply *raft.TimeoutNowResponse) error {
	return send(t, parseSeat(target), peer.TimeoutNow, envelope[*raft.TimeoutNowRequest]{Message: request}, reply)
}

func (t *raftTransport) InstallSnapshot(_ raft.ServerID, target raft.ServerAddress, request *raft.InstallSnapshotRequest, reply *raft.InstallSnapshotResponse, data io.Reader) error {
	snapshot, err := io.ReadAll(data)
	if err != nil {
		return err
	}
	return send(t, parseSeat(target), peer.InstallSnapshot, envelope[*raft.InstallSnapshotRequest]{Message: request, Snapshot: snapshot}, reply)
}

func (*raftTransport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// SetHeartbeatHandler declines the short cut, on which heartbeats would race with Raft's main loop.
func (*raftTransport) SetHeartbeatHandler(func(raft.RPC)) {}

func (t *raftTransport) Consumer() <-chan raft.RPC     { return t.inbox }
func (t *raftTransport) LocalAddr() raft.ServerAddress { return t.member.ownSeat().serverAddress() }

func (*raftTransport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}
func (*raftTransport) DecodePeer(address []byte) raft.ServerAddress {
	return raft.ServerAddress(address)
}
