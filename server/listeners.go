package server

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"syscall"

	"millrace/internal/admin"
	"millrace/internal/config"
	"millrace/internal/state/metadata"
	"millrace/netpoll"
)

// listener is a port for Kafka clients. It is bound early, so that a port in use stops the start at once.
type listener struct {
	socket     *netpoll.Listener
	advertised metadata.Endpoint
}

// listen binds a listener for each of the settings', in their order.
func (b *Broker) listen() error {
	s := b.settings
	options := netpoll.ListenOptions{Backlog: s.SocketListenBacklog, SendBufferBytes: s.SocketSendBufferBytes, ReceiveBufferBytes: s.SocketReceiveBufferBytes}
	for _, wanted := range s.Listeners {
		options.Handshake = b.security.handshakeOf(wanted.Name, b.logger)
		socket, err := netpoll.Listen(hostPort(wanted.Host, wanted.Port), options)
		if err != nil {
			return cannotListen(wanted, err)
		}
		b.stops.add(socket.Close)
		port := cmp.Or(wanted.AdvertisedPort, int(socket.Addr().Port()))
		b.listeners = append(b.listeners, listener{socket, metadata.Endpoint{Listener: wanted.Name, Host: wanted.AdvertisedHost, Port: int32(port)}})
	}
	return nil
}

// listenForControllers returns the controller port and its advertised address.
func listenForControllers(wanted config.Listener) (net.Listener, string, error) {
	socket, err := net.Listen("tcp", hostPort(wanted.Host, wanted.Port))
	if err != nil {
		return nil, "", cannotListen(wanted, err)
	}
	port := cmp.Or(wanted.AdvertisedPort, socket.Addr().(*net.TCPAddr).Port)
	return socket, hostPort(wanted.AdvertisedHost, port), nil
}

func (b *Broker) startAdmin() (err error) {
	s := b.settings
	if s.AdminListener == "" {
		return nil
	}
	b.admin, err = admin.Start(admin.Options{
		Address: s.AdminListener, Token: s.AdminToken, MaxConnections: b.shares.AdminConnections,
		Node: b.monitor, KeepsSecrets: b.authorizer.KeepsSecrets, Logger: b.logger,
	})
	switch {
	case err == nil:
		b.stops.add(b.admin.Close)
	case s.AdminListenerIsDefault:
		b.logger.Warn("running without the admin listener; give admin.listener a free address to have it", "error", err.Error())
	default:
		return fmt.Errorf("admin.listener: %w; choose a free address of this host, or leave it empty", err)
	}
	return nil
}

func cannotListen(wanted config.Listener, err error) error {
	remedy := "name an address of this host in listeners"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		remedy = "stop the program that has the port, or name another port in listeners"
	case errors.Is(err, syscall.EACCES):
		remedy = "name a port above 1023 in listeners"
	}
	return fmt.Errorf("cannot listen on %s://%s: %w; %s", wanted.Name, hostPort(wanted.Host, wanted.Port), err, remedy)
}

func hostPort(host string, port int) string { return net.JoinHostPort(host, strconv.Itoa(port)) }

func boundAddresses(listeners []listener) string {
	var addresses []string
	for _, l := range listeners {
		addresses = append(addresses, l.advertised.Listener+"://"+l.socket.Addr().String())
	}
	return strings.Join(addresses, ",")
}
