package host

import (
	"errors"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// Demote lets the processes run only on a CPU that has nothing else to do, until restore is called. It does nothing
// for a user whom the kernel would not allow to undo it, which takes CAP_SYS_NICE or an RLIMIT_NICE of 20.
func Demote(pids []int) (restore func() error, err error) {
	if !CanDemote() {
		pids = nil
	}
	setAll := func(policy uint32) (err error) {
		for _, pid := range pids {
			err = errors.Join(err, eachThread(pid, func(id int) error { return setPolicy(id, policy) }))
		}
		return err
	}
	restore = func() error { return setAll(unix.SCHED_NORMAL) }
	if err := setAll(unix.SCHED_IDLE); err != nil {
		return nil, errors.Join(err, restore())
	}
	return restore, nil
}

// CanDemote reports whether Demote has any effect.
var CanDemote = sync.OnceValue(func() bool {
	allowed := make(chan bool)
	go func() {
		runtime.LockOSThread() // for good, so that the runtime discards the thread
		allowed <- setPolicy(0, unix.SCHED_IDLE) == nil && setPolicy(0, unix.SCHED_NORMAL) == nil
	}()
	return <-allowed
})

func setPolicy(thread int, policy uint32) error {
	attributes, err := unix.SchedGetAttr(thread, 0)
	if err == nil {
		err = unix.SchedSetAttr(thread, &unix.SchedAttr{Policy: policy, Nice: attributes.Nice}, 0)
	}
	return os.NewSyscallError("sched_setattr", err)
}
