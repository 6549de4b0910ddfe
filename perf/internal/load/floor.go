package load

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"millrace/perf/internal/wire"
)

// brokerSocketBuffer is the default of socket.send.buffer.bytes and socket.receive.buffer.bytes.
const brokerSocketBuffer = 100 << 10

// Floor stands in for a broker with the kernel's work alone: one thread that takes each batch with recv and pwrite
// and serves it with sendfile, or for small batches does as floor_small.go says. It checks nothing and keeps no index.
// The generator is the usual one.
type Floor struct {
	batch wire.Batch
	cpus  []int
	topic *Topic
	logs  []*floorLog
}

// floorLog is a partition. It has a port of its own, so that no request need be parsed.
type floorLog struct {
	listener socket
	file     *os.File
	size     int64
}

// NewFloor makes empty, nameless files in dir. Its thread will keep to the CPUs, if any are given.
func NewFloor(dir string, cpus []int, partitions int, batch wire.Batch) (*Floor, error) {
	f := &Floor{batch: batch, cpus: cpus, topic: &Topic{Name: "floor"}}
	for range partitions {
		if err := f.addLog(dir); err != nil {
			f.Close()
			return nil, err
		}
	}
	return f, nil
}

func (f *Floor) addLog(dir string) error {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer listener.Close() //nolint:errcheck // the duplicate keeps the port open
	log := new(floorLog)
	log.listener, err = detach(listener)
	if err != nil {
		return err
	}
	f.topic.partitions = append(f.topic.partitions, &partition{index: int32(len(f.logs)), addr: listener.Addr().String()})
	f.logs = append(f.logs, log)
	log.file, err = os.CreateTemp(dir, "floor-")
	if err != nil {
		return err
	}
	return errors.Join(os.Remove(log.file.Name()), // and accepted sockets inherit these
		unix.SetsockoptInt(int(log.listener), unix.SOL_SOCKET, unix.SO_RCVBUF, brokerSocketBuffer),
		unix.SetsockoptInt(int(log.listener), unix.SOL_SOCKET, unix.SO_SNDBUF, brokerSocketBuffer),
		unix.SetsockoptInt(int(log.listener), unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
}

// Close frees the ports and the files.
func (f *Floor) Close() {
	for _, log := range f.logs {
		log.listener.close()
		_ = log.file.Close()
	}
}

// Produce is Producers.Run with a connection for each partition. The floor's thread counts as the broker.
func (f *Floor) Produce(ctx context.Context, depth int, window Window) (Sample, error) {
	sample, err := f.serveDuring(ctx, service{everyChange, f.appender}, window, func(ctx context.Context, window Window) (Sample, error) {
		return Producers{f.batch, len(f.logs), depth}.run(ctx, f.topic, window, only)
	})
	if err != nil {
		return Sample{}, err
	}
	return sample, f.checkFiles()
}

func (f *Floor) checkFiles() error {
	for i, p := range f.topic.partitions {
		stat, err := f.logs[i].file.Stat()
		if err != nil {
			return err
		}
		if !p.balanced() || stat.Size() != f.batch.Size(p.records) {
			return fmt.Errorf("the floor's file of %d bytes does not hold what was acknowledged", stat.Size())
		}
	}
	return nil
}

// Fetch is Fetchers.Run on what Produce has written.
func (f *Floor) Fetch(ctx context.Context, window Window) (Sample, error) {
	return f.serveDuring(ctx, service{everyChange, f.sender}, window, func(ctx context.Context, window Window) (Sample, error) {
		return Fetchers{f.batch}.Run(ctx, f.topic, window)
	})
}

// newlyUnread is the cheapest interest, for a service that never waits for room to send.
const newlyUnread = unix.EPOLLIN | unix.EPOLLET

// service is how a floor treats its connections.
type service struct {
	interest uint32
	// connect makes the function that serves a connection to a partition at each event of interest.
	connect func(index int32, connection socket) func() error
}

// floorLoad runs a generator against a floor.
type floorLoad func(context.Context, Window) (Sample, error)

func (f *Floor) serveDuring(ctx context.Context, serve service, window Window, generate floorLoad) (Sample, error) {
	// The runtime counts only the generator's CPUs, and would have the two threads wait for each other.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1))
	ctx, stop := context.WithCancel(ctx)
	thread, served := make(chan int), make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread and its affinity end with the goroutine
		thread <- unix.Gettid()
		err := f.serve(ctx, serve)
		stop()
		served <- err
	}()
	sample, err := generate(ctx, window.withThreadAsBroker(<-thread))
	stop()
	if err := errors.Join(<-served, err); err != nil {
		return Sample{}, err
	}
	return sample, nil
}

// withThreadAsBroker moves a thread of this process from the generator's account to the broker's. As for a real broker,
// only the measured time counts, and not the accepting and closing of connections.
func (w Window) withThreadAsBroker(thread int) Window {
	const threadSchedulerClock = 6 // the clock id is built as in pthread_getcpuclockid(3)
	clock, watch := int32(^thread<<3|threadSchedulerClock), w.Watch
	w.Watch = func() (_ func(*Sample) error, err error) {
		var before, after unix.Timespec
		if err := unix.ClockGettime(clock, &before); err != nil {
			return nil, err
		}
		finish := func(*Sample) error { return nil }
		if watch != nil {
			finish, err = watch()
		}
		return func(sample *Sample) error {
			err := unix.ClockGettime(clock, &after)
			sample.BrokerCPU, sample.BrokerCores = time.Duration(after.Nano()-before.Nano()), 1
			sample.GeneratorCPU = max(0, sample.GeneratorCPU-sample.BrokerCPU)
			return errors.Join(err, finish(sample))
		}, err
	}
	return w
}

func (f *Floor) serve(ctx context.Context, serve service) error {
	if len(f.cpus) > 0 {
		var set unix.CPUSet
		for _, cpu := range f.cpus {
			set.Set(cpu)
		}
		if err := unix.SchedSetaffinity(0, &set); err != nil {
			return os.NewSyscallError("sched_setaffinity", err)
		}
	}
	poller, err := newPoller()
	if err != nil {
		return err
	}
	defer poller.close()
	for i := 0; i < len(f.logs) && err == nil; i++ {
		err = poller.watch(int(f.logs[i].listener), whileUnread, func(uint32) error {
			fd, _, err := unix.Accept4(int(f.logs[i].listener), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
			if err != nil {
				return os.NewSyscallError("accept4", err)
			}
			step := serve.connect(int32(i), socket(fd))
			return poller.adopt(socket(fd), serve.interest, func(uint32) error {
				if err := step(); !errors.Is(err, errClosed) {
					return err
				}
				return nil
			})
		})
	}
	for err == nil && ctx.Err() == nil {
		_, err = poller.turn(pollLimit)
	}
	return err
}

func (f *Floor) appender(index int32, connection socket) func() error {
	log, head := f.logs[index], wire.NewProduce(f.topic.Name, f.batch, index).Head
	reply := f.produceReply(index)
	request, filled, parts := make([]byte, len(head)+len(f.batch.Bytes)), 0, []unix.Iovec{iovec(reply)}
	return func() error {
		for {
			n, err := connection.receive(request[filled:], 0)
			filled += n
			if err != nil || filled < len(request) {
				return err
			}
			filled = 0
			batch, offset := request[len(head):], log.size/int64(len(f.batch.Bytes))*f.batch.Records
			binary.BigEndian.PutUint64(batch, uint64(offset))
			if _, err := log.file.WriteAt(batch, log.size); err != nil {
				return err
			}
			log.size += int64(len(batch))
			wire.AnswerProduce(reply, request, offset)
			if _, err := connection.send(parts); err != nil { // a few small replies always find room
				return err
			}
		}
	}
}

func (f *Floor) sender(index int32, connection socket) func() error {
	log, file := f.logs[index], int(f.logs[index].file.Fd())
	head := f.fetchReplyHead(index)
	request, filled := wire.NewFetch(f.topic.Name, index).Next(0), 0
	var position, end int64
	return func() error {
		for {
			for position < end {
				if _, err := unix.Sendfile(int(connection), file, &position, int(end-position)); err != nil {
					_, err = transferred("sendfile", 0, err.(unix.Errno)) //nolint:errorlint // the call returns nothing else
					return err
				}
			}
			n, err := connection.receive(request[filled:], 0)
			filled += n
			if err != nil || filled < len(request) {
				return err
			}
			filled, position = 0, f.batch.Size(wire.FetchOffset(request))
			end = min(log.size, position+wire.FetchMaxBytes)
			wire.AnswerFetch(head, request, int(end-position))
			// The generator asks only when it has read all, so there is room.
			if err := unix.Send(int(connection), head, unix.MSG_MORE|unix.MSG_NOSIGNAL); err != nil {
				return os.NewSyscallError("send", err)
			}
		}
	}
}
