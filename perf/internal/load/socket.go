package load

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"
)

var errClosed = errors.New("the broker closed the connection")

func dial(ctx context.Context, addr string) (*net.TCPConn, error) {
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// socket is a non-blocking TCP connection that Go's poller does not watch. Its calls never block, so they skip
// the scheduler too.
type socket int

// dialSocket can greet with ApiVersions, as clients do. The broker has then accepted the connection, so that many in
// a row neither overflow its backlog nor leave it work for the measured window.
func dialSocket(ctx context.Context, addr string, greet bool) (socket, error) {
	conn, err := dial(ctx, addr)
	if err != nil {
		return 0, err
	}
	defer conn.Close() //nolint:errcheck // the duplicate keeps the connection open
	if greet {
		ctx, cancel := context.WithTimeoutCause(ctx, patience, errSilent())
		defer cancel()
		if _, err := (&peer{addr, conn}).Request(ctx, kmsg.NewPtrApiVersionsRequest()); err != nil {
			return 0, err
		}
	}
	return detach(conn)
}

// detach returns a duplicate, which outlives the original.
func detach(conn syscall.Conn) (socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var duplicate int
	var dupErr error
	err = raw.Control(func(fd uintptr) { duplicate, dupErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return socket(duplicate), errors.Join(err, dupErr)
}

func (s socket) close() { _ = unix.Close(int(s)) }

// receive returns zero if nothing has arrived. The buffer must not be empty.
func (s socket) receive(buffer []byte, flags uintptr) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM,
		uintptr(s), uintptr(unsafe.Pointer(&buffer[0])), uintptr(len(buffer)), flags, 0, 0)
	if errno == 0 && n == 0 {
		return 0, errClosed
	}
	return transferred("receive", n, errno)
}

// send returns how many bytes the socket had room for.
func (s socket) send(parts []unix.Iovec) (int, error) {
	message := unix.Msghdr{Iov: &parts[0]}
	message.SetIovlen(len(parts))
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(s), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	return transferred("send", n, errno)
}

func transferred(call string, n uintptr, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN:
		return 0, nil
	case unix.ECONNRESET, unix.EPIPE:
		return 0, errClosed
	default:
		return 0, os.NewSyscallError(call, errno)
	}
}

func iovec(part []byte) unix.Iovec {
	vector := unix.Iovec{Base: &part[0]}
	vector.SetLen(len(part))
	return vector
}
