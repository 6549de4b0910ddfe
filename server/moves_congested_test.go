//go:build invariants

package server_test

import (
	"testing"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
)

// A request that is refused is answered within its own turn, so its connection sets off before the thread looks at its rings.
func TestACongestedThreadLetsGoOfAConnectionThatMoves(t *testing.T) {
	const requestsToMove = 16
	broker := startWithHandlers(t, 2)
	mover, _, neighbour := kafkatest.Dial(t, broker.Addr()), kafkatest.Dial(t, broker.Addr()), kafkatest.Dial(t, broker.Addr())
	topic, batch := mover.CreateTopic("t", 2), kafkatest.Sized(200)
	remote := int32(1 - broker.HandlerOf("t", 0))
	for range requestsToMove - 1 {
		mover.Append(topic, remote, batch)
	}

	resume, sent := broker.Jam(1), 0
	kafkatest.Eventually(t, "the first thread is congested", func() bool {
		neighbour.Send(produceToMany(topic, 2, batch))
		sent++
		return broker.IsCongested(0)
	})
	damaged := batch.Bytes()
	damaged[len(damaged)-1]++
	if got := produced(mover.Do(kafkatest.ProduceRequest(9, topic, remote, damaged))); got.ErrorCode != int16(errcode.CorruptMessage) {
		t.Errorf("a damaged batch got %+v", got)
	}
	for range 5 { // each takes a turn, in which the move goes on
		broker.IsCongested(0)
	}
	resume()

	for range sent {
		neighbour.Receive()
	}
	kafkatest.Eventually(t, "the connection has moved", func() bool {
		mover.Append(topic, remote, kafkatest.Sized(200))
		return movesOf(t, broker) > 0
	})
}
