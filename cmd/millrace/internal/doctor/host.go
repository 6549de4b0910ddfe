package doctor

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"millrace/internal/config"
	"millrace/internal/sys/capacity"
	"millrace/netpoll"
)

const (
	filesWanted    = 65_536
	mappingsWanted = 65_530 // Linux's default
	memoryWanted   = 1 << 30
)

// host is what the kernel says of this process.
type host struct {
	ringErr error
	limits  capacity.Limits
	cpus    []int
	procs   int // below len(cpus) under a quota or GOMAXPROCS
	sysctl  func(name string) (value int, known bool)
}

func examineHost() host {
	h := host{procs: runtime.GOMAXPROCS(0), sysctl: readSysctl, limits: capacity.Read()}
	var group *netpoll.Group
	group, h.ringErr = netpoll.NewGroup(netpoll.Options{Backend: netpoll.IOUring, Loops: 1})
	if h.ringErr == nil {
		group.Loop(0).Close()
	}
	var mask unix.CPUSet
	_ = unix.SchedGetaffinity(0, &mask) // It cannot fail for the process itself.
	for cpu := 0; len(h.cpus) < mask.Count(); cpu++ {
		if mask.IsSet(cpu) {
			h.cpus = append(h.cpus, cpu)
		}
	}
	return h
}

func readSysctl(name string) (int, bool) {
	content, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/")) // Nothing read is no number.
	value, err := strconv.Atoi(strings.TrimSpace(string(content)))
	return value, err == nil
}

func (h host) judge(s *config.Broker) []Finding {
	findings := []Finding{h.judgeRing(s.NetworkBackend), h.judgeCPUs(s.EngineCPUs), judgeMemory(s.MemoryBytes), h.judgeCapacity(s.Needs())}
	for _, limit := range []struct {
		check, name string
		wanted      int
		otherwise   string
	}{
		{"listen backlog", "net.core.somaxconn", s.SocketListenBacklog, "it caps socket.listen.backlog.size"},
		{"send buffers", "net.core.wmem_max", s.SocketSendBufferBytes, "it caps socket.send.buffer.bytes"},
		{"receive buffers", "net.core.rmem_max", max(s.SocketReceiveBufferBytes, s.ReplicaSocketReceiveBufferBytes),
			"it caps socket.receive.buffer.bytes and replica.socket.receive.buffer.bytes"},
	} {
		value, known := h.sysctl(limit.name)
		if !known || limit.wanted <= 0 {
			continue
		}
		finding := Finding{Check: limit.check, Status: OK, Detail: fmt.Sprintf("%s is %d", limit.name, value)}
		if value < limit.wanted {
			finding.Status, finding.Detail = Warning, finding.Detail+": "+limit.otherwise
			finding.Remedy = setSysctl(limit.name, limit.wanted)
		}
		findings = append(findings, finding)
	}
	return findings
}

func setSysctl(name string, value int) string {
	return fmt.Sprintf("put %s=%d in /etc/sysctl.d/millrace.conf and run sysctl --system", name, value)
}

func (h host) judgeRing(backend string) Finding {
	const check = "io_uring"
	switch {
	case netpoll.Backend(backend) == netpoll.Epoll:
		return Finding{Check: check, Status: OK, Detail: "not needed, as network.backend is epoll"}
	case h.ringErr == nil:
		return Finding{Check: check, Status: OK, Detail: "available"}
	}
	remedy := "use Linux 6.1 or later, and allow io_uring in the container's seccomp profile"
	if disabled, _ := h.sysctl("kernel.io_uring_disabled"); disabled > 0 {
		remedy = setSysctl("kernel.io_uring_disabled", 0)
	}
	if netpoll.Backend(backend) == netpoll.IOUring {
		return Finding{check, Problem, h.ringErr.Error(), remedy + "; or set network.backend=auto"}
	}
	return Finding{check, Warning, h.ringErr.Error() + "; the broker will use epoll", remedy}
}

func (h host) judgeCPUs(wanted []int) Finding {
	const check = "CPUs"
	allowed := formatCPUs(h.cpus)
	for _, cpu := range wanted {
		if !slices.Contains(h.cpus, cpu) {
			return Finding{check, Problem, fmt.Sprintf("engine.cpus names CPU %d, on which this process may not run", cpu), "choose among " + allowed}
		}
	}
	limited := fmt.Sprintf("a CPU quota or GOMAXPROCS allows %d of the CPUs %s", h.procs, allowed)
	const useASet = "replace the quota with a set of CPUs (systemd: AllowedCPUs=; Docker: --cpuset-cpus), and unset GOMAXPROCS"
	switch {
	case len(wanted) > h.procs:
		return Finding{check, Warning, fmt.Sprintf("%s, but engine.cpus pins %d threads, which a quota will pause", limited, len(wanted)), useASet}
	case len(wanted) > 0:
		return Finding{Check: check, Status: OK, Detail: "a pinned thread on each of " + formatCPUs(wanted)}
	case h.procs < len(h.cpus):
		return Finding{check, Warning, limited + ", so threads are not pinned", useASet}
	}
	return Finding{Check: check, Status: OK, Detail: "a pinned thread on each of " + allowed}
}

// formatCPUs writes an ascending list as engine.cpus takes it.
func formatCPUs(cpus []int) string {
	var ranges []string
	for len(cpus) > 0 {
		run, text := 1, strconv.Itoa(cpus[0])
		for run < len(cpus) && cpus[run] == cpus[0]+run {
			run++
		}
		if run > 1 {
			text += "-" + strconv.Itoa(cpus[run-1])
		}
		ranges, cpus = append(ranges, text), cpus[run:]
	}
	return strings.Join(ranges, ",")
}

func judgeMemory(bytes int64) Finding {
	if bytes < memoryWanted {
		return Finding{"memory", Warning, gibibytes(bytes) + " leaves little page cache, so consumers will wait for the disk", "give the node " + gibibytes(memoryWanted) + " or more"}
	}
	return Finding{Check: "memory", Status: OK, Detail: gibibytes(bytes)}
}

func (h host) judgeCapacity(node capacity.Node) Finding {
	const check = "open files"
	shares, err := capacity.Divide(h.limits, node)
	if err != nil {
		cause, remedy, _ := strings.Cut(err.Error(), "; ")
		return Finding{check, Problem, cause, remedy}
	}
	detail := fmt.Sprintf("the limit is %d", h.limits.OpenFiles)
	if node.Disks == 0 {
		return Finding{Check: check, Status: OK, Detail: detail}
	}
	detail += fmt.Sprintf(" and vm.max_map_count is %d, which allows %d connections, and %d open segments in each data folder",
		h.limits.Mappings, shares.Connections, shares.Disk.Segments)
	const beyond = "; more connections are refused, and more active partitions are served more slowly"
	switch {
	case h.limits.OpenFiles < filesWanted:
		remedy := fmt.Sprintf("raise the hard limit to %d or more (systemd: LimitNOFILE=; a login: nofile in /etc/security/limits.conf)", filesWanted)
		return Finding{check, Warning, detail + beyond, remedy}
	case h.limits.Mappings < mappingsWanted:
		return Finding{check, Warning, detail + beyond, setSysctl("vm.max_map_count", mappingsWanted)}
	}
	return Finding{Check: check, Status: OK, Detail: detail}
}
