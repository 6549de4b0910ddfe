package simulation

import "millrace/internal/state/metadata"

// broker is a machine: what outlasts a process.
type broker struct {
	world   *world
	id      int32
	disk    *disk
	process *process // nil while it is down
	powered bool     // so that its port refuses connections while it is down
}

// stagesWrites reports whether the engine works as on a broker with several disks.
func (b *broker) stagesWrites() bool { return b.world.stagedBrokers>>b.id&1 == 1 }

// receive carries a message to whichever process runs here when it arrives.
func (b *broker) receive(kind traffic, from int32, handle func(*process)) {
	b.world.send(kind, from, b.id, func() {
		if p := b.process; p != nil {
			p.run(func() { handle(p) })
		}
	})
}

func (b *broker) start() {
	if b.process == nil {
		b.world.tracef("broker %d starts", b.id)
		b.disk.incarnation++
		b.disk.hangsUntilMs = 0 // A start would wait for it.
		b.recoverFiles()
		b.powered, b.process = true, newProcess(b)
		b.disk.lacksWrites = false
	}
}

// kill ends the process and leaves the page cache.
func (b *broker) kill() {
	if b.process == nil {
		return
	}
	b.process.interruptStart()
	b.dropStaged()
	if b.disk.stop == metadata.StopClean {
		b.disk.stop = metadata.StopKilled
	}
	b.process = nil
}

// cutPower leaves of each file its synced part and as much of the rest as keep says.
func (b *broker) cutPower(keep func(unsynced int64) int64) {
	b.kill()
	b.powered = false
	b.dropPageCache(keep)
	if b.disk.stop == metadata.StopClean {
		return
	}
	b.disk.stop, b.disk.lacksWrites = metadata.StopUnknown, true
	for _, l := range b.world.ledgers {
		if !l.shrugsOffPowerCut(b) {
			l.castDoubt(b)
		}
	}
}

func (b *broker) wipe() {
	b.kill()
	b.replaceDisk()
	for _, l := range b.world.ledgers {
		l.loseData(b)
	}
}
