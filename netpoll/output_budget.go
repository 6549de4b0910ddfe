package netpoll

import (
	"errors"
	"slices"
)

var errUnread = errors.New("replies are out of memory, and it has gone longest without reading")

// OutputShort reports whether so much output is waiting that a file range should be preferred to a copy.
func (c *Conn) OutputShort() bool {
	c.checkOwner()
	return c.loop.output.IsTight()
}

func (c writer) recountOutput() {
	held := c.out.memoryBytes()
	if c.countedOutput == 0 {
		c.lastDrained = c.loop.now
	}
	c.loop.output.Add(int64(held - c.countedOutput))
	c.countedOutput = held
}

// shedOutput closes connections until a quarter of what the loop may have is free. It spares the one that read last.
func (l *Loop) shedOutput(excess int64) {
	var holders []*Conn
	l.eachConn(func(c *Conn) {
		if c.countedOutput > 0 && c.state < stateClosing && !c.dialled() {
			holders = append(holders, c)
		}
	})
	slices.SortFunc(holders, func(a, b *Conn) int { return a.lastDrained.Compare(b.lastDrained) })
	allowed := l.output.Used() - excess
	for excess += allowed / 4; excess > 0 && len(holders) > 1; holders = holders[1:] {
		excess -= int64(holders[0].countedOutput)
		holders[0].close(errUnread)
	}
}
