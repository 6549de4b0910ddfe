package simulation

import (
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
)

const (
	requestTimeoutMs = 400
	retryBackoffMs   = 50
)

// reply takes the answer to any request of a transaction. Most have only a code.
type reply = func(txn.Result)

func coded(code errcode.Code) txn.Result { return txn.Result{Producer: txn.Nobody, Code: code} }

func retriable(code errcode.Code) bool {
	switch code {
	case errcode.RequestTimedOut, errcode.NotLeaderOrFollower, errcode.NotEnoughReplicas, errcode.NotEnoughReplicasAfterAppend,
		errcode.NotCoordinator, errcode.CoordinatorNotAvailable, errcode.ConcurrentTransactions, errcode.KafkaStorageError:
		return true
	default:
		return false
	}
}

// request makes one try at the leader that the sender's metadata names. It calls done once, but
// serve runs as often as the request arrives, which may be long after that.
func (w *world) request(from int32, image *metadata.Image, index int32, serve func(*partition, reply), done reply) {
	answered := false
	once := func(result txn.Result) {
		if !answered {
			answered = true
			done(result)
		}
	}
	w.after(requestTimeoutMs, func() { once(coded(errcode.RequestTimedOut)) })
	topic := image.TopicByID(topicID)
	if topic == nil || topic.Partitions[index].Leader == metadata.NoLeader {
		return
	}
	w.broker(topic.Partitions[index].Leader).receive(transactionRequests, from, func(host *process) {
		answer := func(result txn.Result) { w.send(transactionResponses, host.id, from, func() { once(result) }) }
		if p := host.partitions[index]; p != nil {
			serve(p, answer)
		} else {
			answer(coded(errcode.NotLeaderOrFollower))
		}
	})
}

// request is one broker's to another.
func (p *process) request(index int32, serve func(*partition, reply), done reply) {
	p.world.request(p.id, p.image, index, serve, func(result txn.Result) { p.run(func() { done(result) }) })
}
