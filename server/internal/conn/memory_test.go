package conn

import (
	"testing"

	"millrace/internal/sys/lending"
)

func TestMemoryThatDoesNotAddUpIsNoticed(t *testing.T) {
	for name, test := range map[string]struct {
		slip func(*Conn, *Exchange)
		want bool
	}{
		"none":                       {func(*Conn, *Exchange) {}, false},
		"released before its answer": {func(c *Conn, e *Exchange) { c.release(e.heldBytes) }, true},
		"a connection that vanished": {func(c *Conn, _ *Exchange) { delete(c.thread.conns, c) }, true},
	} {
		thread := &Thread{memory: lending.NewPool(1000, 1).NewShare(nil)}
		c := &Conn{thread: thread}
		c.first, thread.conns = &Exchange{conn: c}, map[*Conn]struct{}{c: {}}
		c.first.Hold(100)
		test.slip(c, c.first)
		func() {
			defer func() {
				if noticed := recover() != nil; noticed != test.want {
					t.Errorf("%s: noticed is %t", name, noticed)
				}
			}()
			thread.checkMemory()
		}()
	}
}
