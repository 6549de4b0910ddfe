package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"time"

	"millrace/internal/auth/acl"
	"millrace/internal/config"
	"millrace/internal/sys/quiet"
	"millrace/internal/transport"
	"millrace/internal/transport/certs"
	"millrace/netpoll"
	"millrace/server/internal/authz"
	"millrace/server/internal/tasks"
)

const certificateReloadInterval = time.Second

// security is how a node proves itself to others, and they to it.
type security struct {
	certificates             map[string]*certs.Keeper // by the name of each listener that has TLS
	toBrokers, toControllers transport.Dialer
	controllerGate           transport.Gate
}

// prepareSecurity reads the certificates, which it reads again while the node runs, and secures the links between nodes.
func (b *Broker) prepareSecurity() error {
	s := b.settings
	certificates, err := openCertificates(s, b.logger)
	if err != nil {
		return err
	}
	if len(certificates) > 0 {
		b.stops.addInfallible(tasks.Background(tasks.Whenever(time.Tick(certificateReloadInterval), func(context.Context) {
			for _, keeper := range certificates {
				keeper.Reload()
			}
		})))
	}
	b.authorizer = authz.New(s, certificates, b.logger)
	controllers := certificates[s.ToControllers.Name]
	b.security = security{
		certificates:  certificates,
		toBrokers:     transport.Dialer{TLS: certificates[s.InterBrokerListener], Login: presenter(s.InterBroker().Logins)},
		toControllers: transport.Dialer{TLS: controllers, Login: presenter(s.ToControllers.Logins)},
		controllerGate: transport.Gate{
			TLS: controllers, Authenticate: controllerLogins(s), Allow: b.authorizer.MayUseControllerPort, MaxStrangers: b.shares.Strangers,
		},
	}
	return nil
}

func openCertificates(s *config.Broker, logger *slog.Logger) (map[string]*certs.Keeper, error) {
	certificates := map[string]*certs.Keeper{}
	for _, l := range append([]config.Listener{s.ToControllers}, s.Listeners...) {
		if !l.TLS() {
			continue
		}
		keeper, err := certs.Open(l, logger)
		if err != nil {
			return nil, err
		}
		certificates[l.Name] = keeper
	}
	return certificates, nil
}

// presenter returns how this node logs in to another, or nil without SASL.
func presenter(logins *config.Logins) func(net.Conn) error {
	if logins == nil {
		return nil
	}
	return func(conn net.Conn) error { return logins.Login().Present(conn) }
}

// controllerLogins returns how the controller port learns a peer's principal, or nil without SASL.
// It knows only the configured passwords: the stored ones are out of reach until the port works.
func controllerLogins(s *config.Broker) func(net.Conn) (string, error) {
	server := authz.SASLServer(s.ToControllers.Logins, nil)
	if server == nil {
		return nil
	}
	return func(conn net.Conn) (string, error) {
		user, err := server.Accept(conn)
		if err != nil {
			time.Sleep(s.FailedLoginDelay)
		}
		return acl.UserPrefix + user, err
	}
}

// handshakeOf returns nil for a listener without TLS. The handshake names each peer by its principal.
func (s *security) handshakeOf(listener string, logger *slog.Logger) netpoll.Handshake {
	keeper := s.certificates[listener]
	if keeper == nil {
		return nil
	}
	logger = quiet.New(logger)
	return func(socket net.Conn) (*tls.Conn, string, error) {
		conn, principal, err := keeper.Accept(socket)
		leftQuietly := errors.Is(err, io.EOF) || errors.Is(err, context.Canceled) // as a health check does
		if err != nil && !leftQuietly {
			logger.Warn("a TLS handshake failed", "listener", listener, "peer", socket.RemoteAddr().String(), "error", err.Error())
		}
		return conn, principal, err
	}
}
