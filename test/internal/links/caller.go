package links

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
)

// callerOf finds the attached process that holds the other end of an accepted connection.
func (n *Network) callerOf(conn net.Conn) (node int32, found bool) {
	socket := ""
	// The table is read in pieces, and an entry can slip between two while others come and go.
	for attempt := 0; socket == "" && attempt < 3; attempt++ {
		socket = socketBetween(conn.RemoteAddr(), conn.LocalAddr())
	}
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

// socketBetween returns the name that a socket has in /proc/<pid>/fd, or "" if there is no such socket.
func socketBetween(local, remote net.Addr) string {
	table, err := os.Open("/proc/net/tcp")
	if err != nil {
		return ""
	}
	defer table.Close() //nolint:errcheck // only read
	const inodeColumn = 9
	ends := tableForm(local) + " " + tableForm(remote)
	for lines := bufio.NewScanner(table); lines.Scan(); {
		if line := lines.Text(); strings.Contains(line, ends) {
			return "socket:[" + strings.Fields(line)[inodeColumn] + "]"
		}
	}
	return ""
}

func tableForm(addr net.Addr) string {
	tcp := addr.(*net.TCPAddr)
	return fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(tcp.IP.To4()), tcp.Port)
}
