//go:build interop

package differential

import (
	"fmt"
	"math"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/kafkatest"
)

// A generation is the versions of the requests that a producer sends.
type generation struct {
	name                                  string
	init, add, produce, offsetCommit, end int16
}

var (
	oldestProducer = generation{"oldest", 0, 0, 3, 0, 0}
	olderProducer  = generation{"older", 4, 3, 11, 4, 4}
	kip890Producer = generation{"KIP-890", 5, 3, 12, 5, 5}
)

// A transactor plays scripts as one transactional id, on a topic of two partitions and in a group of its own.
type transactor struct {
	*probe
	generation
	kafkatest.Transactor
	topic    kafkatest.Topic
	sequence int32
	steps    int
	kept     map[string]kmsg.Request // the latest request of each step
}

func (p *probe) transactor(g generation) *transactor {
	return &transactor{probe: p, generation: g, Transactor: p.setup.NewTransactor(p.name("id")), topic: p.topic(2), kept: map[string]kmsg.Request{}}
}

// step asks once the markers of the steps before are written, since how soon that happens is no part of the protocol.
func (x *transactor) step(label string, req kmsg.Request) kmsg.Response {
	x.t.Helper()
	x.awaitMarkers()
	x.steps++
	x.kept[label] = req
	return x.ask(fmt.Sprint(x.steps, " ", label), req)
}

func (x *transactor) describeRequest() *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{x.Name}}
}

func (x *transactor) awaitMarkers() {
	kafkatest.Eventually(x.t, "the markers are written", func() bool {
		return !strings.HasPrefix(x.setup.Do(x.describeRequest()).(*kmsg.DescribeTransactionsResponse).TransactionStates[0].State, "Prepare")
	})
}

// play takes the steps of a script. "again:write" repeats the bytes of the last write, and so on.
func (x *transactor) play(script string) {
	for word := range strings.FieldsSeq(script) {
		switch earlier, again := strings.CutPrefix(word, "again:"); {
		case again:
			x.step(word, x.kept[earlier])
		case word == "add":
			x.step(word, x.Add(x.add, x.topic, 0))
		case word == "write":
			reply := x.step(word, x.Produce(x.produce, x.topic, 0, x.sequence, kafkatest.Values("value"))).(*kmsg.ProduceResponse)
			if reply.Topics[0].Partitions[0].ErrorCode == 0 {
				x.sequence++
			}
		case word == "plain": // from the same producer
			x.step(word, send{x.Epoch, x.sequence, 1}.request(x.produce, x.topic, 0, x.ID))
		case word == "other": // from no producer
			x.step(word, kafkatest.ProduceRequest(9, x.topic, 0, oneRecord))
		case word == "skip":
			x.sequence += 5
		case word == "commit", word == "abort":
			if reply := x.step(word, x.End(x.end, word == "commit")).(*kmsg.EndTxnResponse); reply.ErrorCode == 0 && x.end >= 5 {
				x.Epoch, x.sequence = reply.ProducerEpoch, 0
			}
		case word == "bump":
			if reply := x.step(word, x.Init(max(x.init, 3))).(*kmsg.InitProducerIDResponse); reply.ErrorCode == 0 {
				x.Epoch, x.sequence = reply.ProducerEpoch, 0
			}
		case word == "fence":
			x.setup.NewTransactor(x.Name)
		case word == "hurry":
			reply := x.setup.Do(with(x.Init(4), func(r *kmsg.InitProducerIDRequest) { r.TransactionTimeoutMillis = 1000 }))
			x.Epoch = reply.(*kmsg.InitProducerIDResponse).ProducerEpoch
		case word == "expire":
			kafkatest.Eventually(x.t, "the transaction times out", func() bool {
				return x.setup.Do(x.describeRequest()).(*kmsg.DescribeTransactionsResponse).TransactionStates[0].State == "CompleteAbort"
			})
		case word == "group":
			x.step(word, &kmsg.AddOffsetsToTxnRequest{Version: x.add, TransactionalID: x.Name, ProducerID: x.ID, ProducerEpoch: x.Epoch, Group: x.group()})
		case word == "offset":
			x.step(word, x.commitOffset(int64(x.steps)))
		case word == "offsets":
			for _, stable := range []bool{false, true} {
				x.step(fmt.Sprint("stable ", stable), &kmsg.OffsetFetchRequest{
					Version: 7, Group: x.group(), RequireStable: stable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: x.topic.Name, Partitions: []int32{0}}},
				})
			}
		case word == "delete":
			x.step(word, deleteRecords(2, x.topic, 0, 1))
		case word == "show":
			x.show()
		default:
			x.t.Fatalf("there is no step %q", word)
		}
	}
	x.show()
}

// group names the transactor's group, and waits for its coordinator.
func (x *transactor) group() string {
	kafkatest.Eventually(x.t, "the group has a coordinator", func() bool {
		x.setup.Do(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: x.Name})
		return x.setup.Do(&kmsg.OffsetFetchRequest{Version: 7, Group: x.Name}).(*kmsg.OffsetFetchResponse).ErrorCode == 0
	})
	return x.Name
}

func (x *transactor) commitOffset(offset int64) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		Version: x.offsetCommit, TransactionalID: x.Name, ProducerID: x.ID, ProducerEpoch: x.Epoch, Group: x.group(), Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: x.topic.Name, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}}}},
	}
}

func describeProducers(topic kafkatest.Topic, partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic.Name, Partitions: partitions}}}
}

// show writes down what the coordinator, the partition and a consumer of committed records know.
func (x *transactor) show() {
	x.step("transaction", x.describeRequest())
	x.step("producers", describeProducers(x.topic, 0))
	x.step("fetch", with(kafkatest.FetchRequest(12, x.topic, 0, x.setup.Offset(x.topic, 0, kafkatest.Earliest)), isolation(1)))
	x.step("latest", with(kafkatest.ListOffsetsRequest(7, x.topic, 0, kafkatest.Latest), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = 1 }))
}

var transactionScripts = []struct{ name, script string }{
	{"commit and abort", "show other add write other write show commit show add write abort add write commit"},
	{"nothing to end", "commit show abort show add commit add abort"},
	{"a write that was not added", "write show commit"},
	{"repeated commit", "add write again:write again:add commit again:commit again:write"},
	{"repeated abort", "add write abort again:abort show abort show commit"},
	{"late requests", "add write commit add write show again:commit show abort again:write"},
	{"a write after the end", "add write commit write"},
	{"a plain batch within", "add write plain commit plain"},
	{"sequences", "add skip write show abort add write skip write"},
	{"fenced while idle", "add write commit fence add write group offset commit abort bump"},
	{"fenced within", "add write group offset fence add write offset commit abort bump offsets"},
	{"a new epoch", "bump again:bump show add write commit bump add write commit again:bump"},
	{"offsets", "offsets group offset offsets commit offsets group offset offsets abort offsets"},
	{"offsets that were not added", "offset offsets abort offsets"},
	{"DeleteRecords within", "add write write delete show abort"},
}

func transactionScenarios() (scenarios []scenario) {
	for _, g := range []generation{oldestProducer, olderProducer, kip890Producer} {
		for _, row := range transactionScripts {
			scenarios = append(scenarios, scenario{row.name + ", " + g.name, func(p *probe) { p.transactor(g).play(row.script) }})
		}
		scenarios = append(scenarios, scenario{"wrong identities, " + g.name, func(p *probe) { p.transactor(g).sendWrongIdentities() }})
	}
	// Kafka looks for expired transactions only every ten seconds, so these are few.
	for _, g := range []generation{olderProducer, kip890Producer} {
		scenarios = append(scenarios, scenario{"timeout, " + g.name, func(p *probe) {
			p.transactor(g).play("hurry add expire show add write commit abort show bump")
		}})
	}
	return append(scenarios,
		scenario{"timeouts asked for", askForTimeouts}, scenario{"odd partitions", addOddPartitions}, scenario{"a new epoch within", bumpWithin},
		scenario{"a fenced producer wants a new epoch", bumpWhenFenced},
		scenario{"a broker's verification", verifyAsABroker}, scenario{"markers", writeMarkersByHand},
		scenario{"listing", listTransactions}, scenario{"odd descriptions", describeOddly})
}

func (x *transactor) sendWrongIdentities() {
	x.play("bump add write")
	for _, wrong := range []struct {
		label string
		kafkatest.Transactor
	}{
		{"unknown name", kafkatest.Transactor{Name: x.probe.name("unknown"), ID: x.ID, Epoch: x.Epoch}},
		{"empty name", kafkatest.Transactor{ID: x.ID, Epoch: x.Epoch}},
		{"other id", kafkatest.Transactor{Name: x.Name, ID: inventedProducer, Epoch: x.Epoch}},
		{"earlier epoch", kafkatest.Transactor{Name: x.Name, ID: x.ID, Epoch: x.Epoch - 1}},
		{"later epoch", kafkatest.Transactor{Name: x.Name, ID: x.ID, Epoch: x.Epoch + 1}},
		{"highest epoch", kafkatest.Transactor{Name: x.Name, ID: x.ID, Epoch: math.MaxInt16}},
	} {
		x.step(wrong.label+" add", wrong.Add(x.add, x.topic, 1))
		x.step(wrong.label+" write", wrong.Produce(x.produce, x.topic, 1, 0, kafkatest.Values("value")))
		x.step(wrong.label+" offset", with(x.commitOffset(1), func(r *kmsg.TxnOffsetCommitRequest) {
			r.TransactionalID, r.ProducerID, r.ProducerEpoch = wrong.Name, wrong.ID, wrong.Epoch
		}))
		x.step(wrong.label+" commit", wrong.End(x.end, true))
	}
	x.show()
	x.showLog(x.topic, 1)
}

func askForTimeouts(p *probe) {
	x := p.transactor(olderProducer)
	for _, timeout := range []int32{-1, 0, 900_001, 900_000, 1} {
		x.step(fmt.Sprint(timeout), with(x.Init(4), func(r *kmsg.InitProducerIDRequest) {
			r.TransactionTimeoutMillis, r.ProducerID, r.ProducerEpoch = timeout, -1, -1
		}))
		x.step("transaction", x.describeRequest())
	}
}

func addOddPartitions(p *probe) {
	x := p.transactor(olderProducer)
	x.step("unknown topic", x.Add(3, p.missingTopic(), 0))
	x.step("one unknown partition", x.Add(3, x.topic, 0, 2))
	x.step("negative partition", x.Add(3, x.topic, -1))
	x.show()
	x.step("twice", x.Add(3, x.topic, 1, 1))
	x.step("none", x.Add(3, x.topic))
	x.play("show write commit")
}

// bumpWithin has a producer take a new epoch to get rid of its open transaction. It does so a few times, since a
// broker that waits for the markers may still give up on them.
func bumpWithin(p *probe) {
	x := p.transactor(olderProducer)
	for range 5 {
		x.play("add write")
		x.step("first try", x.Init(4))
		x.play("bump")
	}
}

func bumpWhenFenced(p *probe) {
	x := p.transactor(olderProducer)
	x.step("the successor begins", p.setup.NewTransactor(x.Name).Add(3, x.topic, 0))
	x.step("bump", x.Init(4))
	x.step("transaction", x.describeRequest())
}

func verifyAsABroker(p *probe) {
	x := p.transactor(olderProducer)
	for label, version := range versions(4, 5) {
		ask := func(name string, verifyOnly bool, partition int32) {
			x.step(label+" "+name, &kmsg.AddPartitionsToTxnRequest{Version: version, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
				TransactionalID: x.Name, ProducerID: x.ID, ProducerEpoch: x.Epoch, VerifyOnly: verifyOnly,
				Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: x.topic.Name, Partitions: []int32{partition}}},
			}}})
		}
		ask("before", true, 0)
		ask("add", false, 0)
		ask("added", true, 0)
		ask("not added", true, 1)
		x.play("abort")
	}
}

func writeMarkersByHand(p *probe) {
	x := p.transactor(olderProducer)
	x.play("bump add write")
	mark := func(label string, topic kafkatest.Topic, id int64, epoch int16, coordinatorEpoch int32) {
		x.step(label, &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: id, ProducerEpoch: epoch, CoordinatorEpoch: coordinatorEpoch,
			Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic.Name, Partitions: []int32{0}}},
		}}})
	}
	mark("unknown topic", p.missingTopic(), x.ID, x.Epoch, 0)
	mark("earlier epoch", x.topic, x.ID, x.Epoch-1, 0)
	x.show()
	mark("abort", x.topic, x.ID, x.Epoch, 5)
	mark("again", x.topic, x.ID, x.Epoch, 5)
	mark("earlier coordinator", x.topic, x.ID, x.Epoch, 4)
	x.show()
}

func listTransactions(p *probe) {
	x := p.transactor(olderProducer)
	x.play("add write")
	type request = kmsg.ListTransactionsRequest
	list := func(label string, version int16, edit func(*request)) {
		x.step(label, with(&request{Version: version, ProducerIDFilters: []int64{x.ID}, DurationFilterMillis: -1}, edit))
	}
	for label, version := range versions(0, 2) {
		list(label, version, func(*request) {})
	}
	for _, states := range [][]string{{"Ongoing"}, {"Empty", "Dead"}, {"ongoing"}, {"Ongoing", "Lost"}} {
		list(fmt.Sprint(states), 2, func(r *request) { r.StateFilters = states })
	}
	list("older than an hour", 2, func(r *request) { r.DurationFilterMillis = hour })
	for _, pattern := range []string{"", ".*id", "id", "("} {
		list("pattern "+pattern, 2, func(r *request) { r.TransactionalIDPattern = &pattern })
	}
	list("by name alone", 2, func(r *request) { r.ProducerIDFilters, r.TransactionalIDPattern = nil, new(regexp.QuoteMeta(x.Name)) })
}

func describeOddly(p *probe) {
	x := p.transactor(olderProducer)
	x.step("unknown id", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.name("unknown")}})
	x.step("empty id", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{""}})
	x.step("no ids", &kmsg.DescribeTransactionsRequest{})
	x.step("unknown topic", describeProducers(p.missingTopic(), 0))
	x.step("illegal name", describeProducers(kafkatest.Topic{Name: "a b"}, 0))
	x.step("unknown partitions", describeProducers(x.topic, 1, 2, -1))
}
