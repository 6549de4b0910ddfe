package netpoll

import (
	"crypto/tls"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"millrace/netpoll/internal/socket"
)

const (
	// pieceBytes are encrypted at a time, and no more until the socket has taken them.
	pieceBytes       = 4 * maxRecordBytes
	sealedPieceBytes = pieceBytes + 1<<10
	// sealedBytesPerTurn keeps one fast reader from starving its neighbours.
	sealedBytesPerTurn = 512 << 10
	// maxBarrenBytes may arrive without yielding plaintext: a record, and as much of TLS's own messages.
	maxBarrenBytes = 2*maxRecordBytes + 4<<10
)

var errChatter = errors.New("the peer sends too many of TLS's own messages")

// encryption is a connection's TLS, after the handshake.
type encryption struct {
	conn        *tls.Conn
	wire        *wire
	peerName    string
	barrenBytes int
}

// PeerName returns what ListenOptions.Handshake called the peer, or "" without one.
func (c *Conn) PeerName() string {
	if c.tls == nil {
		return ""
	}
	return c.tls.peerName
}

// decrypt frames the records that data completes. crypto/tls keeps the start of the next.
func (c reader) decrypt(data []byte) {
	t := c.tls
	t.wire.input = data
	var err error
	for err == nil && c.state == stateOpen && !c.in.ended {
		into := c.frameRoom()
		inPlace := len(into) >= maxRecordBytes
		if !inPlace {
			into = c.loop.plaintext[:]
		}
		var count int
		offered := len(t.wire.input)
		count, err = t.conn.Read(into)
		switch {
		case count == 0:
			t.barrenBytes += offered - len(t.wire.input)
			continue
		case inPlace:
			c.filled(count)
		default:
			c.receivedPlain(into[:count])
		}
		t.barrenBytes = 0
	}
	t.wire.input = nil
	switch {
	case t.barrenBytes > maxBarrenBytes || c.out.sealed.Len() > 2*sealedPieceBytes:
		c.close(errChatter)
	case err == nil || errors.Is(err, starved{}):
	case errors.Is(err, io.EOF):
		c.receivedAll()
	default:
		c.close(err)
	}
	if c.out.sealed.Len() > 0 && !c.out.waiting() {
		c.markChanged() // a change of keys is answered
	}
}

// flushSealed is flush under TLS.
func (c writer) flushSealed() {
	out := &c.out
	for allowance := sealedBytesPerTurn; !out.waiting() && c.state < stateClosing; allowance -= pieceBytes {
		if allowance <= 0 {
			c.markChanged()
			return
		}
		if out.sealed.Len() == 0 {
			c.sealPiece()
		}
		isLast := out.plainBytes() == 0
		if isLast && c.state == stateDraining {
			_ = c.tls.conn.CloseWrite() // It adds its alert once, and a wire cannot fail.
		}
		out.offeredBytes = out.sealed.Len()
		if out.offeredBytes == 0 {
			return
		}
		if isLast {
			c.loop.driver.send(c.Conn, out.sealed.Bytes())
			return
		}
		c.sent(socket.Send(c.fd, out.sealed.Bytes(), false))
	}
}

func (c writer) sealPiece() {
	piece := c.gather(c.loop.plaintext[:0])
	if len(piece) == 0 {
		return
	}
	c.out.sealed.Reserve(&c.loop.buffers, len(piece)+sealedPieceBytes-pieceBytes)
	if _, err := c.tls.conn.Write(piece); err != nil {
		c.close(err)
	}
}

// gather moves output into the room of piece. It stops at a range that may have left the cache.
func (c writer) gather(piece []byte) []byte {
	out := &c.out
	take := func(available *int) {
		count := min(*available, cap(piece)-len(piece))
		piece = append(piece, out.bytes.Bytes()[:count]...)
		out.bytes.Pop(&c.loop.buffers, count)
		*available -= count
	}
	for len(piece) < cap(piece) {
		if out.nextRange == len(out.ranges) {
			take(&out.trailingBytes)
			break
		}
		switch r := &out.ranges[out.nextRange]; {
		case r.bytesBefore > 0:
			take(&r.bytesBefore)
		case r.isCold(c.loop.now):
			if len(piece) == 0 {
				c.prefetch(r)
			}
			return piece
		default:
			count, err := r.readInto(piece[len(piece):min(cap(piece), len(piece)+r.warmBytes)])
			if errors.Is(err, unix.EINTR) {
				continue
			}
			if count <= 0 {
				c.close(readFailure(err))
				return nil
			}
			piece = piece[:len(piece)+count]
			out.consume(r, count)
		}
	}
	return piece
}

func readFailure(err error) error {
	if err == nil {
		return errFileEnded
	}
	return os.NewSyscallError("read", err)
}
