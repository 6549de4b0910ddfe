package netpoll

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
)

// peer is the client's end of a loopback connection. It never blocks: the harness pumps it.
type peer struct {
	fd            int
	outbox, inbox []byte
	deaf          bool // leaves its replies in the socket
	ended         bool
	err           unix.Errno
	scratch       [16 << 10]byte
}

func (h *harness) dial() *peer {
	h.t.Helper()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	must(h.t, err)
	p := &peer{fd: fd}
	h.peers = append(h.peers, p)
	must(h.t, unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1))
	must(h.t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, testSendBuffer))
	must(h.t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, testSendBuffer))
	address := h.listener.Addr()
	if err := unix.Connect(fd, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}); err != unix.EINPROGRESS {
		must(h.t, err)
	}
	return p
}

// send queues data, which must stay unchanged.
func (p *peer) send(data []byte) {
	if len(p.outbox) == 0 {
		p.outbox = data[:len(data):len(data)]
	} else {
		p.outbox = append(p.outbox, data...)
	}
}

func (p *peer) pump() (moved bool) {
	if p.fd < 0 {
		return false
	}
	if len(p.outbox) > 0 {
		count, _ := socket.Send(p.fd, p.outbox, false)
		p.outbox, moved = p.outbox[count:], count > 0
	}
	if p.deaf || p.ended {
		return moved
	}
	count, errno := socket.Receive(p.fd, nil, p.scratch[:])
	if errno == unix.EAGAIN {
		return moved
	}
	p.inbox = append(p.inbox, p.scratch[:count]...)
	p.ended, p.err = count == 0, errno
	return true
}

func (h *harness) halfClose(p *peer) {
	h.t.Helper()
	h.until("the peer to send all", func() bool { return len(p.outbox) == 0 })
	must(h.t, unix.Shutdown(p.fd, unix.SHUT_WR))
}

func (p *peer) close() {
	if p.fd >= 0 {
		_ = unix.Close(p.fd)
		p.fd = -1
	}
}

// session echoes frames, shuts down when its input ends, and checks the order of its calls.
type session struct {
	t    testing.TB
	conn *Conn
	loop int

	onFrame func() // runs after each echo
	holds   bool   // keeps its frames, and so their budget
	held    []*Frame

	frames                 int
	ended, closed          bool
	endReason, closeReason error
	prefix                 [lengthBytes]byte
}

func (s *session) Frame(frame *Frame) {
	if s.ended || s.closed {
		s.t.Error("a frame came after the end")
	}
	s.frames++
	s.conn.Write(binary.BigEndian.AppendUint32(s.prefix[:0], uint32(len(frame.Bytes()))))
	s.conn.Write(frame.Bytes())
	if s.holds {
		s.held = append(s.held, frame)
	} else {
		frame.Release()
	}
	if s.onFrame != nil {
		s.onFrame()
	}
}

func (s *session) InputEnded(reason error) {
	equal(s.t, "ended before", s.ended || s.closed, false)
	s.ended, s.endReason = true, reason
	s.conn.Shutdown()
}

func (s *session) Closed(reason error) {
	equal(s.t, "closed before", s.closed, false)
	s.closed, s.closeReason = true, reason
}

func (s *session) releaseHeld() {
	for _, frame := range s.held {
		frame.Release()
	}
	s.held = nil
}

// countedFile is one loan of a file.
type countedFile struct {
	t            testing.TB
	fd, releases int
	mapping      []byte
}

func (f *countedFile) Fd() int {
	equal(f.t, "releases of a file in use", f.releases, 0)
	return f.fd
}

func (f *countedFile) Mapping() []byte { return f.mapping }

func (f *countedFile) Release() { f.releases++ }

func (h *harness) lend(file *os.File) *countedFile {
	f := &countedFile{t: h.t, fd: int(file.Fd())}
	h.files = append(h.files, f)
	return f
}

// lendAnyWay has every other loan sent from memory.
func (h *harness) lendAnyWay(file *os.File, content []byte) *countedFile {
	f := h.lend(file)
	if len(h.files)%2 == 0 {
		f.mapping = content
	}
	return f
}

func fileOf(t *testing.T, content []byte) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "content"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	_, err = file.Write(content)
	must(t, err)
	return file
}

var noiseSource = rand.NewChaCha8([32]byte{})

// noise returns bytes in which any repeat, gap or swap shows.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = noiseSource.Read(data)
	return data
}

func lengthOf(size int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(size)) }

// framesOf returns a stream of frames with the given sizes.
func framesOf(sizes ...int) (stream []byte) {
	for _, size := range sizes {
		stream = append(append(stream, lengthOf(size)...), noise(size)...)
	}
	return stream
}
