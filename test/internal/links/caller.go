package links

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// callerOf finds the attached process that holds the other end of an accepted connection.
func (n *Network) callerOf(conn net.Conn) (node int32, found bool) {
	socket := socketBetween(conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr))
	if socket == "" {
		return 0, false
	}
	n.mu.Lock()
	nodes := maps.Clone(n.nodes)
	n.mu.Unlock()
	for pid, node := range nodes {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // fails only on a malformed pattern
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == socket {
				return node, true
			}
		}
	}
	return 0, false
}

// socketQuery is a netlink header and an inet_diag_req_v2. Ports and addresses are in network order.
type socketQuery struct {
	unix.NlMsghdr
	Family, Protocol      uint8
	_                     [2]byte
	States                uint32
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                uint64
}

// socketBetween returns the name that a socket has in /proc/<pid>/fd, or "" if there is no such socket. It asks for
// just that one: with many sockets on the machine, a search of /proc/net/tcp takes longer than callers will wait.
func socketBetween(local, remote *net.TCPAddr) string {
	kernel, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		panic(fmt.Errorf("links need the kernel's sock_diag: %w", err))
	}
	defer unix.Close(kernel) //nolint:errcheck // nothing is pending
	query := socketQuery{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: math.MaxUint32, Cookie: math.MaxUint64}
	query.NlMsghdr = unix.NlMsghdr{Len: uint32(binary.Size(query)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	binary.BigEndian.PutUint16(query.LocalPort[:], uint16(local.Port))
	binary.BigEndian.PutUint16(query.RemotePort[:], uint16(remote.Port))
	copy(query.Local[:], local.IP.To4())
	copy(query.Remote[:], remote.IP.To4())
	request, _ := binary.Append(nil, binary.NativeEndian, query) // fails only for a type without a fixed size
	if _, err := unix.Write(kernel, request); err != nil {
		return ""
	}
	const typeAt, inodeAt = 4, unix.NLMSG_HDRLEN + 68 // the latter in an inet_diag_msg
	reply := make([]byte, 1024)
	if size, _ := unix.Read(kernel, reply); size < inodeAt+4 || binary.NativeEndian.Uint16(reply[typeAt:]) != unix.SOCK_DIAG_BY_FAMILY {
		return ""
	}
	return fmt.Sprintf("socket:[%d]", binary.NativeEndian.Uint32(reply[inodeAt:]))
}
