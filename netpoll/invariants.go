package netpoll

import "millrace/internal/sys/invariants"

// This file has the checks of a build with the tag "invariants". In any other they cost nothing.

// maxConnsCheckedEachTurn keeps the checks from slowing a loop with thousands of connections, which is checked at each sweep.
const maxConnsCheckedEachTurn = 256

// claimOrCheckOwner makes the first thread that waits in the loop its owner.
func (l *Loop) claimOrCheckOwner() {
	if invariants.Enabled && !l.claimed {
		l.claimed = true
		l.owner.Claim()
	}
	l.checkOwner()
}

func (l *Loop) checkOwner() {
	if invariants.Enabled {
		l.owner.Check()
	}
}

func (c *Conn) checkOwner() {
	if invariants.Enabled {
		c.loop.owner.Check()
	}
}

// checkMemory holds the budgets against what the connections and the unreleased frames have.
// Once the loop has closed its connections, it thus demands that only those frames are left.
func (l *Loop) checkMemory() {
	if !invariants.Enabled {
		return
	}
	var outputBytes int64
	l.eachConn(func(c *Conn) { outputBytes += int64(c.countedOutput) })
	checkEqual("the output budget counts %d bytes, and the connections %d", l.output.Used(), outputBytes)
	for _, b := range []*budget{&l.budget, &l.unmetered} {
		var backlogBytes int64
		l.eachConn(func(c *Conn) {
			if c.budget == b {
				backlogBytes += int64(c.in.backlog.Len())
			}
		})
		checkEqual("the budget counts a backlog of %d bytes, and the connections %d", b.backlog.Used(), backlogBytes)
		for _, a := range []*account{&b.small, &b.large, &b.reserve} {
			l.checkAccount(a)
		}
	}
}

func (l *Loop) checkAccount(a *account) {
	granted, waiting := a.lent, int64(0)
	l.eachConn(func(c *Conn) {
		switch {
		case c.in.account != a:
		case c.in.grant == grantHeld:
			granted += charge(c.in.frameBytes)
		case c.in.grant == grantAwaited:
			waiting++
		}
	})
	checkEqual("an account has granted %d bytes, and connections and frames hold %d", a.Used(), granted)
	checkEqual("an account queues %d connections, and %d wait for it", int64(len(a.waiting)), waiting)
}

// noteLent counts what a frame takes to its session, or with a negative number what it brings back.
func (a *account) noteLent(bytes int64) {
	if invariants.Enabled {
		a.lent += bytes
		invariants.Check(a.lent >= 0, "more frames were released than delivered")
	}
}

// checkEqual allocates only if it fails, so that the tests which count allocations pass under the tag.
func checkEqual(format string, counted, found int64) {
	if counted != found {
		invariants.Check(false, format, counted, found)
	}
}
