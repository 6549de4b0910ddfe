package netpoll

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"testing"
	"time"

	"millrace/internal/kafkatest"
)

// tlsHarness adds a TLS listener. Its clients wait, so they run on other goroutines.
type tlsHarness struct {
	*harness
	config   *tls.Config
	address  string
	failures chan error // of handshakes
}

func eachBackendWithTLS(t *testing.T, options Options, test func(*testing.T, *tlsHarness)) {
	eachBackend(t, options, func(t *testing.T, plain *harness) {
		authority := kafkatest.NewAuthority(t)
		h := &tlsHarness{harness: plain, config: authority.Config(authority.Issue("both")), failures: make(chan error, 2*defaultMaxHandshakes)}
		h.config.DynamicRecordSizingDisabled = true
		server := h.config.Clone()
		listener, err := Listen("127.0.0.1:0", ListenOptions{Backlog: 4096, SendBufferBytes: testSendBuffer, Handshake: func(socket net.Conn) (*tls.Conn, string, error) {
			conn := tls.Server(socket, server)
			err := conn.Handshake()
			if err != nil {
				h.failures <- err
			}
			return conn, "somebody", err
		}})
		must(t, err)
		t.Cleanup(func() {
			h.closeLoops()
			must(t, listener.Close())
		})
		h.address = listener.Addr().String()
		h.group.Serve(listener, func(_ int, conn *Conn) Session { return h.open(conn) })
		test(t, h)
	})
}

func (h *harness) open(conn *Conn) Session {
	s := &session{t: h.t, conn: conn}
	h.sessions = append(h.sessions, s)
	return s
}

// outside runs the loops until the jobs, each on a goroutine, are done.
func (h *harness) outside(jobs ...func() error) {
	h.t.Helper()
	done := make(chan error, len(jobs))
	for _, job := range jobs {
		go func() { done <- job() }()
	}
	h.until("the peers", func() bool { return len(done) == len(jobs) })
	for range jobs {
		must(h.t, <-done)
	}
}

// tamperer lets a test change how, and what, TLS writes to its socket.
type tamperer struct {
	net.Conn
	write func([]byte) error
}

func (s *tamperer) Write(data []byte) (int, error) {
	if s.write == nil {
		return s.Conn.Write(data)
	}
	return len(data), s.write(data)
}

func (h *tlsHarness) socket() *tamperer {
	conn, err := net.Dial("tcp", h.address)
	must(h.t, err)
	h.t.Cleanup(func() { _ = conn.Close() })
	must(h.t, conn.SetDeadline(time.Now().Add(patience)))
	return &tamperer{Conn: conn}
}

func (h *tlsHarness) connect() (*tls.Conn, *session) {
	h.t.Helper()
	known, client := len(h.sessions), tls.Client(h.socket(), h.config)
	h.outside(client.Handshake)
	h.until("a session", func() bool { return len(h.sessions) > known })
	return client, h.sessions[known]
}

func sends(conn net.Conn, data []byte) func() error {
	return func() error {
		_, err := conn.Write(data)
		return err
	}
}

func receives(conn net.Conn, want []byte) func() error {
	return func() error {
		got := make([]byte, len(want))
		if _, err := io.ReadFull(conn, got); err != nil || bytes.Equal(got, want) {
			return err
		}
		return errors.New("the bytes received are not those expected")
	}
}

func (h *harness) echoes(conn net.Conn, stream []byte) {
	h.t.Helper()
	h.outside(sends(conn, stream), receives(conn, stream))
}

func TestTLSFramesSurviveAnySplit(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		eachBackendWithTLS(t, Options{}, func(t *testing.T, h *tlsHarness) {
			h.config.MaxVersion = version
			client, s := h.connect()
			equal(t, "the peer's name", s.conn.PeerName(), "somebody")
			socket, random := client.NetConn().(*tamperer), rand.New(rand.NewPCG(1, 2))
			socket.write = func(data []byte) (err error) {
				for len(data) > 0 && err == nil {
					count := min(len(data), 1+random.IntN(1<<random.IntN(16)))
					_, err = socket.Conn.Write(data[:count])
					data = data[count:]
				}
				return err
			}
			h.echoes(client, framesOf(0, 1, maxRecordBytes-lengthBytes, 7, 3<<20, smallFrameBytes, pieceBytes, 0, 100_000))
		})
	}
}

func TestTLSRequestThatComesWithTheHandshakeIsServed(t *testing.T) {
	eachBackendWithTLS(t, Options{}, func(_ *testing.T, h *tlsHarness) {
		socket, stream := h.socket(), framesOf(3, 5, 40_000)
		var held []byte
		socket.write = func(hello []byte) error {
			socket.write = func(data []byte) error {
				held = append(held, data...)
				return nil
			}
			return sends(socket.Conn, hello)()
		}
		client := tls.Client(socket, h.config)
		h.outside(sends(client, stream[:16]))
		h.outside(sends(socket.Conn, held), receives(client, stream[:16]))
		socket.write = nil
		h.echoes(client, stream[16:])
	})
}

func TestTLSReaderThatStallsHoldsOnePieceAndLosesNothing(t *testing.T) {
	content := noise(16 << 20)
	file := fileOf(t, content)
	eachBackendWithTLS(t, Options{}, func(t *testing.T, h *tlsHarness) {
		client, s := h.connect()
		s.conn.WriteFile(h.lend(file), 0, len(content))
		h.until("a full socket", func() bool { return s.conn.out.blocked })
		h.settle()
		equal(t, "at most a piece is held", s.conn.out.sealed.Len()+s.conn.out.bytes.Len() <= sealedPieceBytes, true)
		want, random := slices.Clone(content), rand.New(rand.NewPCG(1, 2))
		for range 300 {
			size := random.IntN(1 << random.IntN(18))
			offset := random.IntN(len(content) - size)
			if want = append(want, content[offset:offset+size]...); random.IntN(2) == 0 {
				s.conn.Write(content[offset : offset+size])
			} else {
				s.conn.WriteFile(h.lendAnyWay(file, content), int64(offset), size)
			}
		}
		h.skew += 2 * warmPeriod
		s.conn.Shutdown()
		h.outside(receives(client, want))
		h.outside(func() error { return expectEnd(client) })
	})
}

func expectEnd(conn net.Conn) error {
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("no orderly end"), err)
	}
	return nil
}

func TestTLSHalfCloseDeliversWhatCameBefore(t *testing.T) {
	eachBackendWithTLS(t, Options{}, func(t *testing.T, h *tlsHarness) {
		client, s := h.connect()
		stream := framesOf(1, 2, 3)
		s.conn.Pause()
		h.outside(func() error { return errors.Join(sends(client, stream)(), client.CloseWrite()) })
		h.until("the closing alert", func() bool { return s.conn.in.ended })
		s.conn.Resume()
		h.outside(receives(client, stream))
		h.until("the close", func() bool { return s.closed })
		must(t, errors.Join(expectEnd(client), s.endReason, s.closeReason))
	})
}

func TestTLSDamageEndsOnlyItsConnection(t *testing.T) {
	eachBackendWithTLS(t, Options{}, func(t *testing.T, h *tlsHarness) {
		neighbour, _ := h.connect()
		client, s := h.connect()
		socket := client.NetConn().(*tamperer)
		socket.write = func(data []byte) error {
			data[len(data)-1]++
			return sends(socket.Conn, data)()
		}
		h.outside(sends(client, framesOf(10)))
		h.until("the close", func() bool { return s.closed })
		equal(t, "closed with a reason, and without a frame", s.closeReason != nil && s.frames == 0, true)

		_, s = h.connect()
		s.conn.WriteFile(h.lend(fileOf(t, noise(10))), 0, 11)
		h.until("the close", func() bool { return s.closed })
		equal(t, "reason", s.closeReason, errFileEnded)
		h.echoes(neighbour, framesOf(10))
	})
}

func TestTLSFloodersShareATightBudget(t *testing.T) {
	eachBackendWithTLS(t, Options{BudgetBytes: tightBudget}, func(t *testing.T, h *tlsHarness) {
		stream := framesOf(4000, bulkyFrame, 4000, 4000, bulkyFrame, 1)
		var readers []func() error
		for range 40 {
			client, s := h.connect()
			s.conn.Pause()
			go sends(client, stream)() //nolint:errcheck // its reader would fail
			readers = append(readers, receives(client, stream))
		}
		h.until("thrift", func() bool { return h.loop.budget.thrifty })
		newcomer, s := h.connect()
		h.echoes(newcomer, framesOf(10, bulkyFrame))
		s.conn.Pause()
		h.outside(sends(newcomer, stream[:3*maxRecordBytes]))
		h.settle()
		equal(t, "at most a record is read ahead", s.conn.in.backlog.Len() <= readAheadBytes+maxRecordBytes, true)
		s.conn.Abort()
		for _, s := range h.sessions {
			s.conn.Resume()
		}
		h.outside(readers...)
	})
}

func TestIdleTLSConnectionsStaySmall(t *testing.T) {
	eachBackendWithTLS(t, Options{}, func(t *testing.T, h *tlsHarness) {
		const count = 100
		heap := func() int64 {
			var stats runtime.MemStats
			h.advance(2 * sweepInterval)
			h.advance(2 * sweepInterval) // the second sweep empties the pool
			runtime.GC()
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		stream, before := framesOf(10, 3000, 200_000), heap()
		for range count {
			client, _ := h.connect()
			h.echoes(client, stream)
		}
		each := (heap() - before) / count
		if t.Logf("%d bytes each", each); each > 32<<10 {
			t.Error("that is more than one record and the keys")
		}
	})
}

func TestStalledHandshakesMakeRoom(t *testing.T) {
	eachBackendWithTLS(t, Options{}, func(t *testing.T, h *tlsHarness) {
		for range defaultMaxHandshakes {
			must(t, sends(h.socket(), []byte{22, 3, 1})())
			h.turn(0)
		}
		client, _ := h.connect()
		h.echoes(client, framesOf(10))
		h.until("a dismissal", func() bool { return len(h.failures) > 0 })
		equal(t, "failure", <-h.failures, errCrowdedOut)
	})
}

func TestTheHostWithTheMostHandshakesLosesOne(t *testing.T) {
	l := newLobby(nil, 1, defaultMaxHandshakes)
	modest := l.enter(t.Context(), netip.MustParseAddr("192.0.2.1"))
	first := l.enter(t.Context(), netip.MustParseAddr("192.0.2.2"))
	for range 2 * defaultMaxHandshakes {
		l.enter(t.Context(), first.host)
	}
	equal(t, "guests", len(l.guests), defaultMaxHandshakes)
	equal(t, "the modest host's fate", context.Cause(modest.stay), nil)
	equal(t, "the other's", context.Cause(first.stay), errCrowdedOut)
}

func TestEndlessHandshakeIsCutShort(t *testing.T) {
	eachBackendWithTLS(t, Options{}, func(t *testing.T, h *tlsHarness) {
		record := append([]byte{22, 3, 1, 0x20, 0, 1, 0, 0xff, 0}, make([]byte, 0x2000-4)...)
		must(t, sends(h.socket(), bytes.Repeat(record, 5))())
		h.until("the failure", func() bool { return len(h.failures) > 0 })
		equal(t, "failure", <-h.failures, errHandshakeTooLong)
	})
}

func TestDialledConnectionIsPreparedAndThenEncrypted(t *testing.T) {
	eachBackendWithTLS(t, Options{}, func(t *testing.T, h *tlsHarness) {
		listener := tls.NewListener(listenOutside(t), h.config)
		h.loop.Dial(listener.Addr().String(), DialOptions{Prepare: func(_ context.Context, socket net.Conn, _ string) (net.Conn, error) {
			conn := tls.Client(socket, h.config)
			return conn, receives(conn, []byte("welcome"))()
		}}, h.open, func(err error) { t.Fatal(err) })
		remote, stream := acceptOutside(t, listener), framesOf(1, 1<<20)
		h.outside(sends(remote, append([]byte("welcome"), stream...)), receives(remote, stream))
	})
}
