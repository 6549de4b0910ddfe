package conn

import (
	"errors"

	"millrace/internal/sys/invariants"
)

// The node's memory over requestMemoryShare is for requests that have left their frames behind. Such a request
// may wait for long, so it cannot be made to wait for memory. Whoever holds the most is thrown out instead.
const requestMemoryShare = 16

var errHoldsTooMuch = errors.New("requests in progress are out of memory, and its own take the most")

// Hold charges a request's connection for memory, until the response. That may close this connection or another.
func (e *Exchange) Hold(bytes int) {
	e.heldBytes += bytes
	e.conn.hold(bytes)
}

func (c *Conn) hold(bytes int) {
	if c.evicted {
		return
	}
	c.heldBytes += bytes
	c.thread.memory.Add(int64(bytes))
	c.thread.keepWithinMemory(c)
}

// keepWithinMemory takes the connection that has just asked for more, if there is one.
func (t *Thread) keepWithinMemory(asking *Conn) {
	for t.memory.Excess() > 0 {
		t.largestHolder(asking).evict(errHoldsTooMuch)
	}
}

// largestHolder returns the connection that holds the most. Among equals it is the one that has just asked for more.
func (t *Thread) largestHolder(asking *Conn) *Conn {
	largest := asking
	for other := range t.conns {
		if largest == nil || other.heldBytes > largest.heldBytes {
			largest = other
		}
	}
	return largest
}

func (c *Conn) release(bytes int) {
	if !c.evicted {
		c.heldBytes -= bytes
		c.thread.memory.Add(-int64(bytes))
	}
}

// releaseAll is for a connection that is closed. Its requests end soon, and what they hold or release no longer counts.
func (c *Conn) releaseAll() {
	c.release(c.heldBytes)
	c.evicted = true
}

// evict closes the connection, which ends the waits of its requests at the next turn.
func (c *Conn) evict(reason error) {
	c.releaseAll()
	if c.blocker != nil && c.blocker.Cancel != nil {
		c.blocker.Cancel()
	}
	c.Abort(reason)
}

// checkMemory holds the thread's account to its connections', and each of those to its requests'.
func (t *Thread) checkMemory() {
	var totalBytes int64
	for c := range t.conns {
		if c.evicted {
			continue
		}
		requestBytes := len(c.postponed.Body)
		for e := c.first; e != nil; e = e.next {
			requestBytes += e.heldBytes
		}
		invariants.Check(requestBytes == c.heldBytes, "a connection holds %d bytes, and its requests %d", c.heldBytes, requestBytes)
		totalBytes += int64(c.heldBytes)
	}
	invariants.Check(totalBytes == t.memory.Used(), "a thread has granted %d bytes, and its connections hold %d", t.memory.Used(), totalBytes)
}
