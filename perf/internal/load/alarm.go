package load

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm sleeps to the microsecond while other goroutines run. An idle Go runtime rounds its own timers up to a
// millisecond, which would make records late and send them in clumps.
type alarm struct {
	fd   int
	file *os.File // the same descriptor, in the runtime's poller
}

func newAlarm() (alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return alarm{}, os.NewSyscallError("timerfd_create", err)
	}
	return alarm{fd, os.NewFile(uintptr(fd), "timerfd")}, nil
}

// sleep wants a duration above zero.
func (a alarm) sleep(duration time.Duration) error {
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(duration))}, nil); err != nil {
		return os.NewSyscallError("timerfd_settime", err)
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

func (a alarm) close() { _ = a.file.Close() } // it holds no data
