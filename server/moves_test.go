package server_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"millrace/internal/kafkatest"
	"millrace/server"
)

func startWithHandlers(t *testing.T, handlers int, settings ...string) *server.Broker {
	t.Helper()
	broker, err := server.StartWithHandlers(t.Context(), configure(t, append(settings, withAdmin, "admin.token="+adminToken)...), handlers)
	return keepRunning(t, broker, err)
}

func movesOf(t *testing.T, broker *server.Broker) float64 {
	return scrape(t, broker)["connection_moves_total"]
}

// untilItMoves makes requests for one of two partitions after the other, which have different threads, until a connection has moved.
func untilItMoves(t *testing.T, broker *server.Broker, requests func(partition int32)) {
	t.Helper()
	before, partition := movesOf(t, broker), int32(0)
	kafkatest.Eventually(t, "a connection has moved", func() bool {
		requests(partition)
		partition = 1 - partition
		return movesOf(t, broker) > before
	})
}

// enoughToMove is a run of requests that makes a connection move.
const enoughToMove = 40

func TestAConnectionMovesWithItsLoginAndKeepsItsOrder(t *testing.T) {
	authority := kafkatest.NewAuthority(t)
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			settings := withLogins("listener.security.protocol.map=USERS:SASL_SSL,NODES:PLAINTEXT", "network.backend="+backend)
			settings = append(settings, authority.Settings(authority.Issue("broker"))...)
			broker, user := startWithHandlers(t, 4, settings...), kafkatest.User{Mechanism: kafkatest.Scram256, Name: "nomad", Password: "secret"}
			admin := kafkatest.DialTLS(t, broker.Addr(), authority.Config(nil)).As(firstUser(kafkatest.Scram256))
			admin.StoreUser(user)
			topic, conn := admin.CreateTopic("t", 2), kafkatest.DialTLS(t, broker.Addr(), authority.Config(nil)).As(user)

			var ends [2]int64
			untilItMoves(t, broker, func(partition int32) {
				for i := range int64(enoughToMove) {
					value := fmt.Sprint(ends[partition]+i, strings.Repeat(".", int(i*i*20)))
					conn.Send(kafkatest.ProduceRequest(9, topic, partition, kafkatest.Values(value).Bytes()))
				}
				for range enoughToMove {
					if got := produced(conn.Receive()); got.ErrorCode != 0 || got.BaseOffset != ends[partition] {
						t.Fatalf("offset %d was due, and the response is %+v", ends[partition], got)
					}
					ends[partition]++
				}
			})
			admin.Append(topic, 1, kafkatest.Values("0"))
			untilItMoves(t, broker, func(partition int32) {
				for range enoughToMove {
					request := kafkatest.FetchRequest(12, topic, partition, 0)
					request.MaxBytes = 1
					if got := fetched(conn.Do(request)); got.ErrorCode != 0 || len(got.RecordBatches) == 0 {
						t.Fatalf("a Fetch got %+v", got)
					}
				}
			})
			for offset, batch := range admin.ReadAll(topic, 0) {
				if records, err := kafkatest.RecordsOf(batch); err != nil || strings.TrimRight(string(records[0].Value), ".") != fmt.Sprint(offset) {
					t.Fatalf("offset %d has another record: %v", offset, err)
				}
			}

			deleteUser(admin, user)
			conn.RequireClosed()
		})
	}
}

func TestAMoveIsNoWayRoundAQuota(t *testing.T) {
	const batchBytes, cost = 1000, 5 * time.Millisecond
	broker := startWithHandlers(t, 2, noBurst)
	conn := kafkatest.Dial(t, broker.Addr())
	topic := conn.CreateTopic("t", 2)
	conn.SetQuota(produceRate, float64(batchBytes*time.Second/cost), "client-id=kafkatest")
	untilItMoves(t, broker, func(partition int32) {
		began := time.Now()
		for range enoughToMove {
			conn.Send(kafkatest.ProduceRequest(5, topic, partition, kafkatest.Sized(batchBytes).Bytes()))
		}
		for i := range enoughToMove {
			conn.Receive()
			requireWait(t, "a response", began, time.Duration(i+1)*cost)
		}
	})
}

// The broker's invariants and the race detector judge this one too. The last clients are still moving when it stops.
func TestClientsComeAndGoInMidMove(t *testing.T) {
	const handlers, rounds, clientsEach = 4, 10, 8
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) {
			broker, random := startWithHandlers(t, handlers, "network.backend="+backend), rand.New(rand.NewPCG(5, 6))
			admin := kafkatest.Dial(t, broker.Addr())
			topic := admin.CreateTopic("t", handlers)
			setOff := func() (conns []*kafkatest.Conn) {
				for range clientsEach {
					conn, partition := kafkatest.Dial(t, broker.Addr()), random.Int32N(handlers)
					for range enoughToMove {
						conn.Send(kafkatest.ProduceRequest(9, topic, partition, kafkatest.Sized(100+random.IntN(10_000)).Bytes()))
					}
					conns = append(conns, conn)
				}
				return conns
			}
			for round := 0; round < rounds || movesOf(t, broker) == 0; round++ { // A thread that seems busy takes no connection.
				if round == 100*rounds {
					t.Fatal("no connection has moved")
				}
				for _, conn := range setOff() {
					last := int64(-1)
					for range enoughToMove/4 + random.IntN(enoughToMove/2) {
						got := produced(conn.Receive())
						if got.ErrorCode != 0 || got.BaseOffset <= last {
							t.Fatalf("after offset %d came %+v", last, got)
						}
						last = got.BaseOffset
					}
					conn.Close()
				}
			}
			kafkatest.Eventually(t, "only one connection is left", func() bool {
				open, _ := scrape(t, broker).sum("connections{")
				return open == 1
			})
			setOff()
		})
	}
}
