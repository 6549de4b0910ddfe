package engine

import (
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/internal/state/replica"
	"millrace/internal/storage/inventory"
	"millrace/internal/storage/logformat"
	"millrace/internal/sys/nudge"
)

// A replica that lacks what it held has no log, and its folder stays as it is. The server tells the cluster, and then calls
// LossReported. Once another replica leads, the folder is set aside and a new one copies from the leader. If this one is elected
// all the same, it leads with what remains.

// loss is a replica's way back from having lost records.
type loss struct {
	state lossState
	held  inventory.Entry
	bytes int64  // of the segments that remain
	aside string // where they are while the replica is filled again
}

type lossState uint8

const (
	lossNone lossState = iota
	lossFound
	lossReported
	lossRefilling
)

// awaitsLeader reports whether the folder is still as it was found, so that the next start would find the same.
func (l *loss) awaitsLeader() bool { return l.state == lossFound || l.state == lossReported }

// lossError says that a replica's folder lacks what it held.
type lossError struct {
	cause          error
	remainingBytes int64
}

func (e *lossError) Error() string { return e.cause.Error() }

// LossFound is signalled when a replica, or the leader that it follows, turns out to have lost records. It has one consumer.
func (e *Engine) LossFound() <-chan struct{} { return e.lossFound }

// Lost reports whether the replica has lost records, and the cluster has yet to hear of it. Any thread may call it.
func (p *Partition) Lost() bool { return p.published().unreported.Load() }

// Disproves reports whether the replica has committed records that the leader of an epoch has lost. Any thread may call it.
func (p *Partition) Disproves(leaderEpoch int32) bool {
	return p.published().disprovedEpoch.Load() == leaderEpoch
}

// lose takes note of a log that is closed.
func (p recovery) lose(cause *lossError) {
	e, held := p.thread.engine, p.slot.Entry()
	held.Synced = held.End.Offset // so that no power cut excuses the loss
	p.storeEntry(held)
	p.loss, p.reopening = loss{state: lossFound, held: held, bytes: cause.remainingBytes}, reopening{}
	p.published.lastFile.Store(noFile)
	e.options.Logger.Error("a replica has lost records; it is offline until a sound one leads, or an unclean election chooses it",
		"partition", p.spec.folderName(), "error", cause.Error())
	p.published.unreported.Store(true)
	e.signalLoss()
}

func (e *Engine) signalLoss() {
	nudge.Send(e.lossFound)
}

// AmendInventory changes what the inventory says of the replica, unless that is leaving, being truncated or not listed.
// The change runs on the partition's thread.
func (p *Partition) AmendInventory(change func(*inventory.Entry)) {
	p.await(func(owned *ownedPartition, done func()) {
		defer done()
		if owned.retired == errcode.None && owned.truncation.state == notTruncating && owned.slot != nil {
			entry := owned.slot.Entry()
			change(&entry)
			owned.storeEntry(entry)
		}
	})
}

// LossReported says that the replica's role reflects the report of its loss.
func (p *Partition) LossReported() {
	p.await(func(owned *ownedPartition, done func()) {
		defer done()
		if owned.loss.state == lossFound {
			owned.published.unreported.Store(false)
			owned.loss.state = lossReported
			owned.asRecovery().recoverFromLoss()
		}
	})
}

// Offer returns what the replica has, or false if it has a leader or cannot tell.
func (p *Partition) Offer() (offer metadata.ReplicaOffer, made bool) {
	p.await(func(owned *ownedPartition, done func()) {
		defer done()
		state := owned.replica.State()
		switch {
		case state.Leader != metadata.NoLeader || owned.retired != errcode.None || p.OnFailedDisk():
		case owned.loss.state == lossReported:
			entry := owned.slot.Entry()
			offer, made = entry.Offer(state, nil, owned.loss.bytes), true
		case owned.unavailable() == errcode.None:
			entry := owned.slot.Entry()
			offer, made = entry.Offer(state, owned.log, owned.log.Size()), true
		}
	})
	offer.PartitionID = p.id
	return offer, made
}

// recoverFromLoss takes the step that the replica's role allows, if any.
func (p recovery) recoverFromLoss() {
	reported, refilling := p.loss.state == lossReported, p.loss.state == lossRefilling
	// Being in the ISR now is too much to ask: a disk that hangs may have taken the replica out again, and left it the only one that can lead.
	hasRejoined := p.replica.State().CountsOn(p.thread.engine.options.NodeID)
	switch {
	case p.retired != errcode.None || p.role.Partition == nil || !p.disk.usable():
	case reported && p.replica.Leads():
		p.salvage()
	case reported && p.replica.State().Leader != metadata.NoLeader:
		p.refill()
	case refilling && p.unavailable() == errcode.None && hasRejoined:
		p.dropRemains()
	}
}

func (p recovery) salvage() {
	options, end := p.currentLogOptions(), p.loss.held.End.Offset
	options.Logger.Warn("leading with what remains of a replica, after an unclean election; the offsets of lost records are skipped")
	p.loss = loss{}
	// Followers cross a gap only below the watermark.
	p.reopening = reopening{watermark: end, open: func() (DetachedLog, error) {
		log, err := p.disk.medium.Salvage(options, end)
		if err != nil {
			return nil, err
		}
		// The entry names records that are gaps now. After a power cut, it would have the loss found a second time.
		if err := p.slot.StoreDurably(inventory.Nothing()); err != nil {
			log.Discard()
			return nil, err
		}
		return log, nil
	}}
	p.asStorage().reopen()
}

func (p recovery) refill() {
	options, aside := p.currentLogOptions(), p.disk.asidePath(p.spec.folderName(), logformat.DamagedFolderSuffix)
	options.Logger.Info("copying a replica again from its leader; what remains of it is kept meanwhile", "folder", aside)
	p.loss.state, p.loss.aside = lossRefilling, aside
	p.published.watermarkToSave.Store(0)
	p.reopening = reopening{open: func() (DetachedLog, error) {
		// Without its entry, the damaged folder would pass for sound if a power cut brought it back.
		if err := p.disk.medium.SetAside(options.Dir, aside); err != nil {
			return nil, err
		}
		if err := p.slot.StoreDurably(inventory.Nothing()); err != nil {
			return nil, err
		}
		return p.disk.medium.Create(options)
	}}
	p.asStorage().reopen()
}

func (p recovery) currentLogOptions() LogOptions {
	options := p.logOptions
	options.Config = p.spec.Config
	return options
}

// dropRemains removes the folder that was set aside, if the new log has all that the old one had. After an unclean election it may not.
func (p recovery) dropRemains() {
	held, aside, logger := p.loss.held, p.loss.aside, p.logOptions.Logger
	coversOffsets := replica.Reaches(p.log, held.End) && p.log.Start() <= held.Start
	replaced := held.Bytes != inventory.NotKnown && coversOffsets && p.log.Size() >= held.Bytes
	empty := p.loss.bytes == 0
	p.loss = loss{}
	if !replaced && !empty {
		logger.Warn("kept what remains of a damaged replica, which may have records that the new copy lacks; remove it once you are sure", "folder", aside)
		return
	}
	medium := p.disk.medium
	p.thread.engine.startJob(func() {
		if err := medium.Remove(aside); err != nil {
			logger.Warn("cannot remove what remains of a damaged replica", "error", err.Error())
		}
	})
}
