package host

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// MoveCompilers confines a JVM's JIT compiler threads to cpus. It leaves all other threads where they are.
func MoveCompilers(pid int, cpus []int) error {
	set := cpuSet(cpus)
	return eachThread(pid, func(id int) error {
		if !isCompiler(fmt.Sprintf("/proc/%d/task/%d", pid, id)) {
			return nil
		}
		return os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(id, &set))
	})
}

// isCompiler takes a thread's folder in /proc. A thread that has ended is none.
func isCompiler(thread string) bool {
	name, _ := os.ReadFile(thread + "/comm")
	return strings.Contains(string(name), "CompilerThre")
}
