package sentry

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
)

func TestClientsAreTurnedAwayOnlyWhileReportsAreMissing(t *testing.T) {
	listener, err := socket.Listen(&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, 8, 0, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(listener) //nolint:errcheck // nothing was written
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", socket.Local(listener).String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	readFor := func(conn net.Conn, patience time.Duration) error {
		_ = conn.SetReadDeadline(time.Now().Add(patience))
		_, err := conn.Read(make([]byte, 1))
		return err
	}
	served := dial()
	accepted, _, err := unix.Accept(listener)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(accepted) //nolint:errcheck // nothing was written
	sockets := new(Sockets)
	sockets.AddListener(listener)
	sockets.Add(accepted)
	s := Post(sockets, 4*Interval)
	defer s.Dismiss()

	for range 12 {
		s.Report(false)
		runtime.GC() // It must not wait for the sentry.
		if err := readFor(served, Interval/2); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("a connection has ended while all was well: %v", err)
		}
	}
	for name, conn := range map[string]net.Conn{"served": served, "new": dial()} {
		if err := readFor(conn, time.Minute); !errors.Is(err, io.EOF) {
			t.Errorf("the %s connection ends with %v", name, err)
		}
	}
}
