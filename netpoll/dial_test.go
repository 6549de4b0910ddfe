package netpoll

import (
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/internal/kafkatest"
	"millrace/netpoll/internal/socket"
)

func listenOutside(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	must(t, listener.(*net.TCPListener).SetDeadline(time.Now().Add(patience)))
	return listener
}

func acceptOutside(t *testing.T, listener net.Listener) net.Conn {
	remote, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _ = remote.Close() })
	must(t, remote.SetDeadline(time.Now().Add(patience)))
	return remote
}

// dialOut returns both ends of a connection that the loop has dialled.
func (h *harness) dialOut(t *testing.T, receiveBufferBytes int) (net.Conn, *session) {
	listener, s := listenOutside(t), &session{t: t}
	h.loop.Dial(listener.Addr().String(), DialOptions{ReceiveBufferBytes: receiveBufferBytes}, func(conn *Conn) Session {
		s.conn, h.sessions = conn, append(h.sessions, s)
		return s
	}, func(err error) { t.Fatal(err) })
	h.until("the dialled connection", func() bool { return s.conn != nil })
	equal(t, "remote address", s.conn.RemoteAddr().String(), listener.Addr().String())
	return acceptOutside(t, listener), s
}

// echoOutside sends a stream to a dialled connection, and waits for want to come back.
func (h *harness) echoOutside(remote net.Conn, stream, want []byte) {
	got, done := make([]byte, len(want)), make(chan error, 1)
	go func() {
		_, writeErr := remote.Write(stream)
		_, readErr := io.ReadFull(remote, got)
		done <- errors.Join(writeErr, readErr)
	}()
	h.until("the echo", func() bool { return len(done) > 0 })
	must(h.t, <-done)
	equal(h.t, "the echo is what was sent", string(got) == string(want), true)
}

func TestDialledConnectionCarriesFramesUntilItsPeerLeaves(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		const bufferBytes = 48 << 10
		remote, s := h.dialOut(t, bufferBytes)
		size, err := unix.GetsockoptInt(s.conn.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		must(t, err)
		equal(t, "receive buffer, which the kernel doubles", size, 2*bufferBytes)
		stream := framesOf(0, 100, 20<<10)
		h.echoOutside(remote, stream, stream)
		must(t, remote.Close())
		h.until("the close", func() bool { return s.closed })
	})
}

func TestDialledConnectionIsOutsideTheLimits(t *testing.T) {
	eachBackend(t, Options{BudgetBytes: tightBudget, IdleTimeout: time.Minute}, func(t *testing.T, h *harness) {
		p, holder := h.connect()
		holder.holds = true
		h.echo(p, framesOf(bulkyFrame))
		h.queueUp(bulkyFrame)

		remote, s := h.dialOut(t, 0)
		stream := framesOf(maxTestFrame + 1)
		const head = 2 * smallFrameBytes
		h.echoOutside(remote, stream[:head], nil)
		h.until("the frame to begin", func() bool { return len(s.conn.in.partial) == head-lengthBytes })
		h.advance(2 * frameGrace) // too slow, while others wait for memory
		h.advance(time.Hour)
		equal(t, "the idle accepted connection is closed", holder.closed, true)
		h.echoOutside(remote, stream[head:], stream)
		equal(t, "the dialled connection is closed", s.closed, false)
	})
}

func TestFailedDialIsReported(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		// A socket that is bound but not listening refuses connections, and keeps its port from others.
		fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		must(t, err)
		t.Cleanup(func() { _ = unix.Close(fd) })
		must(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
		failure := func(address string) (reason error) {
			h.loop.Dial(address, DialOptions{}, func(*Conn) Session {
				t.Fatalf("connected to %s", address)
				return nil
			}, func(err error) { reason = err })
			h.until("the failure", func() bool { return reason != nil })
			return reason
		}
		equal(t, "refused", errors.Is(failure(socket.Local(fd).String()), unix.ECONNREFUSED), true)
		_, malformed := errors.AsType[*net.AddrError](failure("127.0.0.1"))
		equal(t, "an address without a port is malformed", malformed, true)
	})
}

func TestDialThatOutlivesItsLoopIsDropped(t *testing.T) {
	eachBackend(t, Options{}, func(t *testing.T, h *harness) {
		h.settle()
		listener := listenOutside(t)
		h.loop.Dial(listener.Addr().String(), DialOptions{}, func(conn *Conn) Session {
			t.Error("opened by Close")
			return &session{t: t, conn: conn}
		}, func(err error) { t.Errorf("failed by Close: %v", err) })
		remote := acceptOutside(t, listener)
		kafkatest.Eventually(t, "the connection is posted", h.loop.mailbox.hasMail.Load)
		h.closeLoops()
		_, err := remote.Read(make([]byte, 1))
		equal(t, "the peer sees the end", errors.Is(err, io.EOF), true)
	})
}
