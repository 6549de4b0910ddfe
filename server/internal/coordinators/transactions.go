package coordinators

import (
	"context"
	"time"

	"millrace/internal/controller"
	"millrace/internal/coordinator"
	"millrace/internal/coordinator/txn"
	"millrace/internal/kafka/errcode"
	"millrace/server/internal/peers"
)

// TransactionTimeout bounds one step of a transaction, such as a write and its replication.
// It is well within a client's own, so that the client is told to try again.
const TransactionTimeout = 5 * time.Second

// Transactions is the transaction coordinator, and this broker's way to those of the others.
type Transactions struct {
	*coordinator.Service[*txn.Machine]
	options Options
	groups  Groups
	// Verifications wait for markers, so each kind has its own connections.
	markerPeers, verifyingPeers peers.Pool
}

func newTransactions(options Options, groups Groups) *Transactions {
	t := &Transactions{options: options, groups: groups}
	t.markerPeers.Dialer, t.verifyingPeers.Dialer = options.Dialer, options.Dialer
	t.markerPeers.MaxCalls, t.verifyingPeers.MaxCalls = options.MaxCalls, options.MaxCalls
	settings := options.Settings.Transactions
	machines := txn.Options{Transactions: settings, Budget: txn.NewBudget(settings.MaxIDs, options.Logger), Mark: t.startMarking}
	t.Service = coordinator.New(coordinator.Options{CommitTimeout: TransactionTimeout, Logger: options.Logger.With("topic", controller.TransactionsTopic)},
		func(shard *coordinator.Shard) *txn.Machine { return txn.New(shard, machines) })
	return t
}

func (t *Transactions) close() {
	t.Close()
	t.markerPeers.Close()
	t.verifyingPeers.Close()
}

// AskTransaction gives a request to the machine of a transactional id, as coordinator.Ask does.
func AskTransaction[R any](ctx context.Context, t *Transactions, id string, handle func(*txn.Machine, func(R))) (none R, _ errcode.Code) {
	if id == "" {
		return none, errcode.InvalidRequest
	}
	return coordinator.Ask(ctx, t.Service, id, handle)
}

// StartTransaction is AskTransaction for a thread that must not wait. The request must be one that Machine.IsBrief speaks of.
func StartTransaction[R any](ctx context.Context, t *Transactions, id string, handle func(*txn.Machine, func(R)), then func(R, errcode.Code)) {
	if id == "" {
		var none R
		then(none, errcode.InvalidRequest)
		return
	}
	request := &coordinator.Request[*txn.Machine, R]{Handle: handle, Then: then, IsBrief: func(m *txn.Machine) bool { return m.IsBrief(id) }}
	request.Start(ctx, t.Service, id)
}
