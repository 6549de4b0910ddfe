// Package errcode names the error codes of the Kafka protocol that millrace answers with.
package errcode

import (
	"errors"
	"fmt"
)

// Code is an error code as it travels on the wire.
type Code int16

// The codes, under Kafka's names.
const (
	UnknownServerError                 Code = -1
	None                               Code = 0
	OffsetOutOfRange                   Code = 1
	CorruptMessage                     Code = 2
	UnknownTopicOrPartition            Code = 3
	NotLeaderOrFollower                Code = 6
	RequestTimedOut                    Code = 7
	ReplicaNotAvailable                Code = 9
	MessageTooLarge                    Code = 10
	CoordinatorLoadInProgress          Code = 14
	InvalidTopic                       Code = 17
	RecordListTooLarge                 Code = 18
	InvalidRequiredAcks                Code = 21
	InvalidTimestamp                   Code = 32
	UnsupportedVersion                 Code = 35
	TopicAlreadyExists                 Code = 36
	InvalidPartitions                  Code = 37
	InvalidReplicationFactor           Code = 38
	InvalidReplicaAssignment           Code = 39
	InvalidConfig                      Code = 40
	NotController                      Code = 41
	InvalidRequest                     Code = 42
	PolicyViolation                    Code = 44
	OutOfOrderSequenceNumber           Code = 45
	InvalidProducerEpoch               Code = 47
	InvalidTxnState                    Code = 48
	TransactionalIDAuthorizationFailed Code = 53
	KafkaStorageError                  Code = 56
	FetchSessionIDNotFound             Code = 70
	InvalidFetchSessionEpoch           Code = 71
	ListenerNotFound                   Code = 72
	TopicDeletionDisabled              Code = 73
	FencedLeaderEpoch                  Code = 74
	UnknownLeaderEpoch                 Code = 75
	UnsupportedCompressionType         Code = 76
	StaleBrokerEpoch                   Code = 77
	PreferredLeaderNotAvailable        Code = 80
	EligibleLeadersNotAvailable        Code = 83
	ElectionNotNeeded                  Code = 84
	NoReassignmentInProgress           Code = 85
	InvalidRecord                      Code = 87
	UnknownTopicID                     Code = 100
	DuplicateBrokerRegistration        Code = 101
	BrokerIDNotRegistered              Code = 102
	FetchSessionTopicIDError           Code = 106
	LeaderNotAvailable                 Code = 5
	NotEnoughReplicas                  Code = 19
	NotEnoughReplicasAfterAppend       Code = 20
	OffsetNotAvailable                 Code = 78
	MismatchedEndpointType             Code = 114
	UnsupportedEndpointType            Code = 115
	InconsistentClusterID              Code = 104
	DuplicateVoter                     Code = 126
	VoterNotFound                      Code = 127
	RebootstrapRequired                Code = 129
)

// Error is a refusal: a code for the client's program and a message for its user.
type Error struct {
	Code    Code
	Message string
}

// Errorf returns a refusal with a formatted message.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// Of returns the code that err carries: None for nil, UnknownServerError if it carries none.
func Of(err error) Code {
	if err == nil {
		return None
	}
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return UnknownServerError
}
