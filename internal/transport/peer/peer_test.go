package peer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"millrace/internal/kafka/errcode"
	"millrace/internal/kafkatest"
	"millrace/internal/transport"
)

// serve runs a node of the cluster "ours" that echoes Status and Propose, and refuses Heartbeat.
func serve(t *testing.T, address string, log io.Writer) (bound string, stop func()) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	s := NewServer(func() Identity { return Identity{Cluster: "ours", Node: 1} }, transport.Gate{}, slog.New(slog.NewTextHandler(log, nil)))
	echo := func(_ context.Context, _ Identity, text string) (string, error) { return text, nil }
	Handle(s, Status, echo)
	Handle(s, Propose, echo)
	Handle(s, Heartbeat, func(_ context.Context, from Identity, _ string) (string, error) {
		return "", errcode.Errorf(errcode.DuplicateVoter, "no, node %d", from.Node)
	})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		s.Serve(ctx, listener)
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return listener.Addr().String(), stop
}

func client(t *testing.T, cluster string) *Client {
	c := NewClient(Identity{Cluster: cluster, Node: 2}, transport.Dialer{})
	t.Cleanup(c.Close)
	return c
}

func expectEcho(t *testing.T, c *Client, address string, method Method, text string) {
	t.Helper()
	if got, err := Call[string](t.Context(), c, address, method, text); got != text || err != nil {
		t.Errorf("got %d bytes of %d, %v", len(got), len(text), err)
	}
}

func dial(t *testing.T, address string) net.Conn {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestCallsOutlastARestartOfThePeer(t *testing.T) {
	address, stop := serve(t, kafkatest.ClaimAddr(t), io.Discard)
	c := client(t, "ours")
	expectEcho(t, c, address, Propose, strings.Repeat("x", 1<<20))
	stop()
	serve(t, address, io.Discard)
	if _, err := Call[string](t.Context(), c, address, Heartbeat, ""); errcode.Of(err) != errcode.DuplicateVoter || err.Error() != "no, node 2" {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheClustersNodesAreServed(t *testing.T) {
	address, _ := serve(t, "127.0.0.1:0", io.Discard)
	_, err := Call[string](t.Context(), client(t, "theirs"), address, Status, "")
	if foreign, ok := errors.AsType[*ForeignError](err); !ok || foreign.Cluster != "ours" {
		t.Errorf("another cluster's node got %v", err)
	}
	newcomer := client(t, "")
	expectEcho(t, newcomer, address, Status, "hello")
	if _, err := Call[string](t.Context(), newcomer, address, Propose, ""); errcode.Of(err) != errcode.NotController {
		t.Errorf("a node without a cluster got %v", err)
	}
	if _, err := Call[string](t.Context(), newcomer, address, Status, strings.Repeat("x", smallFrameBytes)); err == nil {
		t.Error("a node without a cluster sent a large frame")
	}
	newcomer.Settle("ours")
	expectEcho(t, newcomer, address, Propose, "settled")
}

func TestGarbageClosesItsConnectionAndIsLoggedOnce(t *testing.T) {
	var log bytes.Buffer
	address, stop := serve(t, "127.0.0.1:0", &log)
	const greeting = "M\x00\x00\x00\x12" + `{"Cluster":"ours"}`
	for _, garbage := range []string{
		"GET / HTTP/1.1\r\n\r\n", "\x00\x00\x00\x0a\x00\x12\x00\x00\x00\x00\x00\x01\x00\x00", "M\xff\xff\xff\xff", "M\x00\x00\x00\x01[",
		greeting + "\x7f\x00\x00\x00\x00", greeting + "\x07\xff\xff\xff\xff",
	} {
		conn := dial(t, address)
		if _, err := io.WriteString(conn, garbage); errors.Join(err, conn.SetDeadline(time.Now().Add(time.Minute))) != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("%q left its connection open", garbage)
		}
	}
	c := client(t, "ours")
	if _, err := Call[string](t.Context(), c, address, Propose, 7); errcode.Of(err) != errcode.InvalidRequest {
		t.Errorf("a request of the wrong shape got %v", err)
	}
	expectEcho(t, c, address, Propose, "still serving")
	stop()
	if lines := strings.Count(log.String(), "\n"); lines != 1 {
		t.Errorf("the log is:\n%s", &log)
	}
}

func TestSilentStrangersDoNotCrowdOutPeers(t *testing.T) {
	address, _ := serve(t, "127.0.0.1:0", io.Discard)
	for range 2 * defaultMaxStrangers {
		dial(t, address)
	}
	expectEcho(t, client(t, "ours"), address, Propose, "let in")
}

func TestShortCallsGetThroughASlowLogin(t *testing.T) {
	address, _ := serve(t, "127.0.0.1:0", io.Discard)
	c := NewClient(Identity{Cluster: "ours", Node: 2}, transport.Dialer{Login: func(net.Conn) error {
		time.Sleep(300 * time.Millisecond)
		return nil
	}})
	t.Cleanup(c.Close)
	kafkatest.Eventually(t, "an answer", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		_, err := Call[string](ctx, c, address, Status, "")
		return err == nil
	})
}
