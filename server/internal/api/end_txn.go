package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/authz"
	"millrace/server/internal/coordinators"
)

// Version 5 raises the producer's epoch, and returns the new one.
var endTxnAPI = api{key: kmsg.EndTxn, minVersion: 0, maxVersion: 5, start: direct(beginEndTxn, mayNeedProducerID), rule: needs(authz.WriteTransaction)}

// mayNeedProducerID reports whether a request may have to wait for the controller.
func mayNeedProducerID(request *kmsg.EndTxnRequest) bool { return endingProducer(request).MayNeedID() }

func endingProducer(request *kmsg.EndTxnRequest) txn.Producer {
	return txn.Producer{ID: request.ProducerID, Epoch: request.ProducerEpoch}
}

func beginEndTxn(c *call, request *kmsg.EndTxnRequest, respond func(kmsg.Response)) {
	id := request.TransactionalID
	answer := func(result txn.Result) {
		respond(&kmsg.EndTxnResponse{
			Version: request.Version, ErrorCode: fencedAs(result.Code, request.Version >= 2), ProducerID: result.ID, ProducerEpoch: result.Epoch,
		})
	}
	end := func(m *txn.Machine, spareID int64, reply func(txn.Result)) {
		m.End(txn.End{ID: id, Producer: endingProducer(request), Commit: request.Commit, EpochPerTransaction: request.Version >= 5, SpareID: spareID}, reply)
	}
	switch {
	case !c.may(authz.WriteTransaction, id):
		answer(txn.Result{Producer: txn.Nobody, Code: errcode.TransactionalIDAuthorizationFailed})
	case mayNeedProducerID(request):
		answer(c.askWithSpareID(id, end))
	default:
		coordinators.StartTransaction(c.ctx, c.transactions(), id,
			func(m *txn.Machine, reply func(txn.Result)) { end(m, txn.NoID, reply) },
			func(result txn.Result, code errcode.Code) { answer(resultOrRefusal(result, code)) })
	}
}
