package server

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/errcode"
)

// From version 3 a producer may name its current id. Without a transactional id it gets a new one
// all the same.
var initProducerIDAPI = api{key: kmsg.InitProducerID, minVersion: 0, maxVersion: 5, start: control(answerInitProducerID)}

// producerIDTimeout is well within a client's own, so that while the quorum is down it is told to try again.
const producerIDTimeout = 5 * time.Second

func answerInitProducerID(c *call, request *kmsg.InitProducerIDRequest) kmsg.Response {
	response := request.ResponseKind().(*kmsg.InitProducerIDResponse)
	id, code := c.newProducerID(request)
	response.ErrorCode, response.ProducerID, response.ProducerEpoch = int16(code), id, 0
	if code != errcode.None {
		response.ProducerID, response.ProducerEpoch = -1, -1
	}
	return response
}

func (c *call) newProducerID(request *kmsg.InitProducerIDRequest) (int64, errcode.Code) {
	switch {
	case (request.ProducerID == -1) != (request.ProducerEpoch == -1), request.TransactionalID != nil && *request.TransactionalID == "":
		return 0, errcode.InvalidRequest
	case request.TransactionalID != nil:
		return 0, errcode.UnsupportedVersion // clients give up on this, where they would retry NOT_COORDINATOR for ever
	}
	ctx, cancel := context.WithTimeout(c.ctx, producerIDTimeout)
	defer cancel()
	id, err := c.broker.controller.NextProducerID(ctx)
	if err != nil {
		c.broker.logger.Warn("cannot reserve producer ids", "error", err.Error())
		return 0, errcode.CoordinatorLoadInProgress
	}
	return id, errcode.None
}
