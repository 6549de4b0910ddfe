package api

import (
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/coordinators"
)

// askWithSpareID runs a request that may need a new producer id, which the machine cannot wait for.
func (c *call) askWithSpareID(id string, handle func(m *txn.Machine, spareID int64, reply func(txn.Result))) txn.Result {
	ask := func(spareID int64) (txn.Result, errcode.Code) {
		return coordinators.AskTransaction(c.ctx, c.transactions(), id, func(m *txn.Machine, reply func(txn.Result)) { handle(m, spareID, reply) })
	}
	result, code := ask(txn.NoID)
	if result.NeedsID {
		var spareID int64
		spareID, code = c.newProducerID()
		if code == errcode.None {
			result, code = ask(spareID)
		}
	}
	return resultOrRefusal(result, code)
}

// resultOrRefusal joins a machine's result and the code that says why there is none.
func resultOrRefusal(result txn.Result, code errcode.Code) txn.Result {
	if code != errcode.None {
		return txn.Result{Producer: txn.Nobody, Code: code}
	}
	return result
}

// fencedAs gives a client that is too old to know PRODUCER_FENCED the code that it does know.
func fencedAs(code errcode.Code, known bool) int16 {
	if code == errcode.ProducerFenced && !known {
		return int16(errcode.InvalidProducerEpoch)
	}
	return int16(code)
}

func (c *call) transactions() *coordinators.Transactions { return c.Coordinators.Transactions }

func appendPartitions(partitions []txn.Partition, topic string, indexes []int32) []txn.Partition {
	for _, index := range indexes {
		partitions = append(partitions, txn.Partition{Topic: topic, Index: index})
	}
	return partitions
}
