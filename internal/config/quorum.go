package config

import (
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
)

// checkQuorum refuses settings that describe any quorum but this node alone: starting anyway would
// found a second cluster beside the intended one. controllers has the bound and the advertised endpoints.
func (l *loader) checkQuorum(controllers []endpoint) error {
	voters, servers := l.value("controller.quorum.voters"), l.value("controller.quorum.bootstrap.servers")
	var err error
	switch {
	case len(voters.items()) > 0:
		err = checkVoters(voters, l.broker.NodeID)
	case len(servers.items()) > 0:
		err = checkBootstrapServers(servers, controllers)
	case len(controllers) == 0:
		return nil
	}
	if err == nil {
		l.notify(slog.LevelInfo, "this node is a quorum of one, so it opens no controller port")
	}
	return err
}

func checkVoters(voters value, nodeID int32) error {
	items := voters.items()
	if len(items) > 1 {
		return voters.from.refuse("a quorum of %d voters is not supported; name this node alone", len(items))
	}
	idText, rest, _ := strings.Cut(items[0], "@")
	id, err := strconv.ParseInt(idText, 10, 32)
	if _, ok := parseAddress(rest); !ok || err != nil {
		return voters.from.refuse("%s is not valid; write id@host:port", quote(items[0]))
	}
	if int32(id) != nodeID {
		return voters.from.refuse("the voter is node %d, but node.id is %d and joining another node is not supported; make them equal", id, nodeID)
	}
	return nil
}

func checkBootstrapServers(servers value, controllers []endpoint) error {
	items := servers.items()
	if len(items) > 1 {
		return servers.from.refuse("a quorum of %d controllers is not supported; name this node alone", len(items))
	}
	server, ok := parseAddress(items[0])
	if !ok {
		return servers.from.refuse("%s is not valid; write host:port", quote(items[0]))
	}
	hostMatches := slices.ContainsFunc(controllers, func(e endpoint) bool { return strings.EqualFold(e.host, server.host) })
	portMatches := slices.ContainsFunc(controllers, func(e endpoint) bool { return e.port == server.port || e.port == 0 })
	if (hostMatches || isThisMachine(server.host)) && (portMatches || len(controllers) == 0) {
		return nil
	}
	return servers.from.refuse("%s is not this node's controller listener, and joining another node is not supported; "+
		"remove the setting, or give that address to the controller listener in advertised.listeners", quote(items[0]))
}

// isThisMachine does without DNS, which could hold up the start for seconds.
func isThisMachine(host string) bool {
	if name, err := os.Hostname(); isLoopback(host) || err == nil && strings.EqualFold(host, name) {
		return true
	}
	addresses, err := net.InterfaceAddrs()
	return err == nil && slices.ContainsFunc(addresses, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(net.ParseIP(host))
	})
}
