package conn

import (
	"errors"
	"net/netip"
	"sync"

	"millrace/internal/config"
	"millrace/internal/sys/capacity"
)

var (
	errTooManyConnections = errors.New("max.connections, or the limit on open files, allows no more")
	errTooManyFromAddress = errors.New("max.connections.per.ip allows no more from its address")
)

// admission counts the open connections. It is safe for concurrent use.
type admission struct {
	limits config.Connections
	shares capacity.Shares
	// reserved is the listener for other brokers, if clients have another. They cannot fill it.
	reserved string

	mu         sync.Mutex
	total      int
	byListener map[*Listener]int
	byAddress  map[netip.Addr]int
}

func newAdmission(settings *config.Broker, shares capacity.Shares) *admission {
	a := &admission{limits: settings.Connections, shares: shares, byListener: map[*Listener]int{}, byAddress: map[netip.Addr]int{}}
	if len(settings.Listeners) > 1 {
		a.reserved = settings.InterBrokerListener
	}
	return a
}

func (a *admission) enter(l *Listener, address netip.Addr) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	perAddress, overridden := a.limits.Overrides[address]
	if !overridden {
		perAddress = a.limits.MaxPerAddress
	}
	counted := a.total
	if l.Name == a.reserved {
		counted = a.byListener[l]
	}
	listenerIsFull := l.MaxConnections != nil && a.byListener[l] >= *l.MaxConnections
	switch {
	case counted >= a.limits.Max || listenerIsFull || !a.hasDescriptorFor(l):
		return errTooManyConnections
	case a.byAddress[address] >= perAddress:
		return errTooManyFromAddress
	}
	a.total++
	a.byListener[l]++
	a.byAddress[address]++
	return nil
}

// hasDescriptorFor is for a caller that holds mu.
func (a *admission) hasDescriptorFor(l *Listener) bool {
	if a.reserved == "" || l.Name == a.reserved {
		return a.total < a.shares.Connections
	}
	return a.total < a.shares.Connections-a.shares.BrokerConnections
}

func (a *admission) leave(l *Listener, address netip.Addr) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.total--
	a.byListener[l]--
	a.byAddress[address]--
	if a.byAddress[address] == 0 {
		delete(a.byAddress, address)
	}
}

func (a *admission) count(l *Listener) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.byListener[l]
}
