// Package socket wraps the system calls on TCP sockets that both back ends share.
package socket

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Listen returns a non-blocking listening socket. An address without a host means every interface.
// Buffer sizes of zero or less leave the kernel's own. Accepted sockets inherit the options.
func Listen(address *net.TCPAddr, backlog, sendBufferBytes, receiveBufferBytes int) (int, error) {
	fd, local, err := open(address)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	set := func(level, option, value int) {
		if err == nil && value > 0 {
			err = os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, level, option, value))
		}
	}
	set(unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	set(unix.SOL_SOCKET, unix.SO_SNDBUF, sendBufferBytes)
	set(unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBufferBytes)
	set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	if err == nil {
		err = os.NewSyscallError("bind", unix.Bind(fd, local))
	}
	if err == nil {
		err = os.NewSyscallError("listen", unix.Listen(fd, backlog))
	}
	if err != nil {
		return -1, errors.Join(err, unix.Close(fd))
	}
	return fd, nil
}

func open(address *net.TCPAddr) (int, unix.Sockaddr, error) {
	const kind = unix.SOCK_STREAM | unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	if address.IP.To4() == nil {
		local := &unix.SockaddrInet6{Port: address.Port}
		copy(local.Addr[:], address.IP)
		if zone, err := net.InterfaceByName(address.Zone); err == nil {
			local.ZoneId = uint32(zone.Index)
		}
		fd, err := unix.Socket(unix.AF_INET6, kind, 0)
		if err == nil {
			// Without this, the wildcard would leave out IPv4 on hosts that set net.ipv6.bindv6only.
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
		}
		if err == nil || address.IP != nil {
			return fd, local, err
		}
	}
	local := &unix.SockaddrInet4{Port: address.Port}
	copy(local.Addr[:], address.IP.To4())
	fd, err := unix.Socket(unix.AF_INET, kind, 0)
	return fd, local, err
}

// Dial waits for a connection, and returns it as a non-blocking socket with TCP_NODELAY and keep-alives.
func Dial(ctx context.Context, address string, timeout time.Duration, receiveBufferBytes int) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: timeout}
	if receiveBufferBytes > 0 {
		// The size must be set before the handshake, which fixes the window's scale.
		dialer.Control = func(_, _ string, raw syscall.RawConn) error {
			return control(raw, "setsockopt", func(fd int) error {
				return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBufferBytes)
			})
		}
	}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return conn.(*net.TCPConn), nil
}

// Duplicate returns a descriptor for the socket that Go's poller does not watch.
func Duplicate(conn syscall.Conn) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	duplicate := -1
	err = control(raw, "fcntl", func(fd int) (err error) {
		duplicate, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	return duplicate, err
}

func control(raw syscall.RawConn, name string, call func(fd int) error) error {
	var failure error
	if err := raw.Control(func(fd uintptr) { failure = call(int(fd)) }); err != nil {
		return err
	}
	return os.NewSyscallError(name, failure)
}

// Local returns the address that fd is bound to.
func Local(fd int) netip.AddrPort { return addrPort(unix.Getsockname(fd)) }

// Peer returns the address that fd is connected to, or the zero value if it no longer is.
func Peer(fd int) netip.AddrPort { return addrPort(unix.Getpeername(fd)) }

func addrPort(address unix.Sockaddr, _ error) netip.AddrPort {
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port))
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port))
	}
	return netip.AddrPort{}
}

// Send writes what fits without waiting. With more, the kernel holds the bytes back for the next write.
func Send(fd int, data []byte, more bool) (int, unix.Errno) {
	flags := uintptr(unix.MSG_NOSIGNAL)
	if more {
		flags |= unix.MSG_MORE
	}
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(data))), uintptr(len(data)), flags, 0, 0)
	return max(int(n), 0), errno
}

// Receive reads what has arrived without waiting. It fills first before second, and either may be empty.
func Receive(fd int, first, second []byte) (int, unix.Errno) {
	if len(first) == 0 {
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(second))), uintptr(len(second)), 0, 0, 0)
		return max(int(n), 0), errno
	}
	parts := [2]unix.Iovec{{Base: unsafe.SliceData(first)}, {Base: unsafe.SliceData(second)}}
	parts[0].SetLen(len(first))
	parts[1].SetLen(len(second))
	n, _, errno := unix.RawSyscall(unix.SYS_READV, uintptr(fd), uintptr(unsafe.Pointer(&parts)), uintptr(len(parts)))
	return max(int(n), 0), errno
}

// Delivered reports whether the peer has acknowledged all that was written.
func Delivered(fd int) bool {
	unacknowledged, err := unix.IoctlGetUint32(fd, unix.SIOCOUTQ)
	return err != nil || unacknowledged == 0
}

// SendFile writes what fits of a file's range. It waits for the disk if the pages are not cached.
func SendFile(fd, file int, offset int64, length int) (int, unix.Errno) {
	n, _, errno := unix.Syscall6(unix.SYS_SENDFILE, uintptr(fd), uintptr(file), uintptr(unsafe.Pointer(&offset)), uintptr(length), 0, 0)
	return max(int(n), 0), errno
}

// SendMapped is SendFile for a part of a file's mapping, which it copies. A fault is EFAULT.
func SendMapped(fd int, part []byte) (int, unix.Errno) {
	n, _, errno := unix.Syscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(part))), uintptr(len(part)), unix.MSG_NOSIGNAL, 0, 0)
	return max(int(n), 0), errno
}

// Poll waits for an epoll instance's events. With keepProc, Go's scheduler is not told of the wait.
func Poll(epoll int, events []unix.EpollEvent, milliseconds int, keepProc bool) (int, unix.Errno) {
	var n uintptr
	var errno unix.Errno
	if keepProc {
		n, _, errno = unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), uintptr(milliseconds), 0, 0)
	} else {
		n, _, errno = unix.Syscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), uintptr(milliseconds), 0, 0)
	}
	return max(int(n), 0), errno
}
