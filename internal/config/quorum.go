package config

import (
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
)

// UnknownID is the id of a Controller that is named by its address alone.
const UnknownID = -1

// Controller is an item of controller.quorum.voters or controller.quorum.bootstrap.servers.
type Controller struct {
	ID      int32
	Address string // host:port
}

func (a address) String() string { return net.JoinHostPort(a.host, strconv.Itoa(a.port)) }

// controllerList returns the setting that lists the controllers, and whether its items have ids.
func (l *loader) controllerList() (list value, withIDs bool) {
	if voters := l.value("controller.quorum.voters"); len(voters.items()) > 0 {
		return voters, true
	}
	return l.value("controller.quorum.bootstrap.servers"), false
}

func (l *loader) readControllers() (err error) {
	l.broker.Controllers, err = parseControllers(l.controllerList())
	return err
}

// resolveQuorum settles where this node looks for controllers, and where they find it.
func (l *loader) resolveQuorum(advertised []endpoint) error {
	l.dependsOn("node.id")
	b := l.broker
	list, _ := l.controllerList()
	if len(b.Controllers) == 1 && b.IsController && l.isThisNode(b.Controllers[0]) {
		if own := b.ControllerListener; own != nil && indexOfEndpoint(advertised, own.Name) < 0 {
			listed, _ := parseAddress(b.Controllers[0].Address)
			own.AdvertisedHost = listed.host
		}
		b.Controllers = nil
	}
	roles := l.value("process.roles").from
	switch {
	case !b.IsController && len(b.Controllers) == 0:
		return roles.refuse("a broker alone has no metadata; set controller.quorum.bootstrap.servers, or add the controller role")
	case !b.IsController && slices.ContainsFunc(b.Controllers, l.isThisNode):
		return list.from.refuse("node %d is a voter, but this node is no controller; give it another node.id, or add the controller role", b.NodeID)
	case b.IsController && b.ControllerListener == nil && len(b.Controllers) > 0:
		return list.from.refuse("other controllers could not reach this one; add a listener to listeners and name it in controller.listener.names")
	case !b.IsBroker && b.ControllerListener == nil:
		return roles.refuse("brokers could not reach this controller; add a listener to listeners and name it in controller.listener.names")
	case b.IsController && b.ControllerListener == nil && b.DefaultReplicationFactor > 1:
		l.notify(slog.LevelWarn, "%s: default.replication.factor is above the one broker that there is, "+
			"so creating a topic with the default will fail, as will groups and transactions unless their topics exist or have replication factors of their own",
			l.value("default.replication.factor").from.origin)
	}
	return nil
}

func (l *loader) resolveControllerListener(names []string, bound, advertised []endpoint) error {
	listeners := l.value("listeners").from
	if len(names) > 0 {
		l.broker.ToControllers.Name = names[0]
	}
	for _, name := range names {
		i := indexOfEndpoint(bound, name)
		switch {
		case i < 0:
			continue
		case !l.broker.IsController:
			return listeners.refuse("%s is for controllers, but this node is none; remove the listener, or add the controller role", name)
		}
		public := bound[i].address
		if j := indexOfEndpoint(advertised, name); j >= 0 {
			public = advertised[j].address
		}
		if public.host == "" || net.ParseIP(public.host).IsUnspecified() {
			var err error
			public.host, err = os.Hostname()
			if err != nil {
				return listeners.refuse("this machine has no name to advertise; give %s a host in advertised.listeners", name)
			}
		}
		l.broker.ControllerListener = &Listener{
			Name: name, Host: bound[i].host, Port: bound[i].port, AdvertisedHost: public.host, AdvertisedPort: public.port,
		}
		l.broker.ToControllers.Name = name
		break
	}
	return nil
}

func parseControllers(list value, withIDs bool) ([]Controller, error) {
	var controllers []Controller
	for _, item := range list.items() {
		id, rest, form := int64(UnknownID), item, "host:port"
		var err error
		if withIDs {
			var idText string
			idText, rest, _ = strings.Cut(item, "@")
			id, err = strconv.ParseInt(idText, 10, 32)
			form = "id@host:port"
		}
		at, ok := parseAddress(rest)
		hasHost := ok && at.host != ""
		hasBadID := err != nil || withIDs && id < 0
		if !hasHost || hasBadID {
			return nil, list.from.refuse("%s is not valid; write %s", quote(item), form)
		}
		next := Controller{int32(id), at.String()}
		repeatsAddress := slices.ContainsFunc(controllers, func(c Controller) bool { return c.Address == next.Address })
		repeatsID := withIDs && slices.ContainsFunc(controllers, func(c Controller) bool { return c.ID == next.ID })
		if repeatsAddress || repeatsID {
			return nil, list.from.refuse("%s repeats an id or an address; name each controller once", quote(item))
		}
		controllers = append(controllers, next)
	}
	return controllers, nil
}

func (l *loader) isThisNode(c Controller) bool {
	if c.ID != UnknownID || !l.broker.IsController {
		return c.ID == l.broker.NodeID
	}
	at, _ := parseAddress(c.Address)
	own := l.broker.ControllerListener
	if own == nil {
		return isThisMachine(at.host)
	}
	if strings.EqualFold(at.host, own.AdvertisedHost) && at.port == own.AdvertisedPort {
		return true
	}
	// Nodes of one machine may share a port by binding different addresses.
	boundIP, listedIP := net.ParseIP(own.Host), net.ParseIP(at.host)
	elsewhere := boundIP != nil && listedIP != nil && !boundIP.IsUnspecified() && !boundIP.Equal(listedIP)
	return at.port == own.Port && !elsewhere && (strings.EqualFold(at.host, own.Host) || isThisMachine(at.host))
}

// isThisMachine does without DNS, which could hold up the start for seconds.
func isThisMachine(host string) bool {
	name, err := os.Hostname()
	isOwnName := err == nil && strings.EqualFold(host, name)
	if isLoopback(host) || isOwnName {
		return true
	}
	addresses, err := net.InterfaceAddrs()
	return err == nil && slices.ContainsFunc(addresses, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(net.ParseIP(host))
	})
}
