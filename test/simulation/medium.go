package simulation

import (
	"fmt"
	"path"

	"millrace/engine"
	"millrace/internal/state/replica"
	"millrace/internal/storage/logformat"
	"millrace/internal/storage/reserve"
)

// This file, with inventory.go, makes a process the engine.Medium of its engine.

const (
	lossFound       Occurrence = "lost records found at a start"
	replicaRefilled Occurrence = "replica set aside and refilled"
	replicaSalvaged Occurrence = "replica salvaged"
)

// partitionIn returns the one that has a folder.
func (p *process) partitionIn(folder string) *partition {
	_, index, _ := logformat.SplitFolderName(path.Base(folder))
	return p.partitions[index]
}

func (p *process) Full() bool { return p.world.nowMs < p.disk.fullUntilMs }

// Open makes the checks of commitlog.OpenExpecting. Recovery reads what follows the last checkpoint, and so meets rot there.
func (p *process) Open(options engine.LogOptions, expected engine.Expected) (engine.DetachedLog, error) {
	part := p.partitionIn(options.Dir)
	f := p.disk.folders[part.index]
	if f == nil {
		f = new(folder)
	}
	meetsRot := f.beforeRot(f.checkpointed, expected.End.Offset) < expected.End.Offset
	if replica.Reaches(f, expected.End) && !meetsRot {
		return p.Create(options)
	}
	p.world.note(lossFound, "%v ends at %d, and held %+v", part, f.End(), expected.End)
	if !meetsRot && !p.disk.harmed[part.index] {
		p.world.fail(ruleAccusation, "%v ends at %d and has lost nothing, but is taken to have held %+v", part, f.End(), expected.End)
	}
	p.disk.harmed[part.index] = true
	return nil, fmt.Errorf("%w: it does not reach %+v", engine.ErrLost, expected.End)
}

func (p *process) Create(options engine.LogOptions) (engine.DetachedLog, error) {
	part := p.partitionIn(options.Dir)
	if p.disk.folders[part.index] == nil {
		if p.Full() && !options.Essential {
			return nil, reserve.ErrFull
		}
		p.disk.folders[part.index] = new(folder)
	}
	f := p.disk.folders[part.index]
	if !options.Config.WriteCaching {
		f.synced = f.End()
	}
	log := part.newOpenLog(f)
	log.restorePurge()
	return log, nil
}

func (p *process) Salvage(options engine.LogOptions, end int64) (engine.DetachedLog, error) {
	part := p.partitionIn(options.Dir)
	p.world.note(replicaSalvaged, "%v up to %d", part, end)
	if p.disk.folders[part.index] == nil {
		p.disk.folders[part.index] = new(folder)
	}
	f := p.disk.folders[part.index]
	f.truncate(f.beforeRot(0, f.End()))
	for f.End() < end {
		f.append(record{part.ledger.newID(), max(f.history.Latest(), 0)})
		f.remove(f.End() - 1)
		part.ledger.hasGaps = true
	}
	f.synced, f.key, p.disk.harmed[part.index] = f.End(), noKey, false
	return p.Create(options)
}

func (p *process) SetAside(folder, _ string) error {
	part := p.partitionIn(folder)
	p.world.note(replicaRefilled, "%v", part)
	d := &part.ledger.damage[p.id]
	d.counts, d.abandoned = true, nil
	p.disk.folders[part.index], p.disk.harmed[part.index] = nil, false
	part.ledger.checkElectable()
	return nil
}

func (*process) Remove(string) error { return nil }

func (p *process) SegmentBytes(folder string) int64 {
	if f := p.disk.folders[p.partitionIn(folder).index]; f != nil {
		return f.End() * sentRecordBytes
	}
	return 0
}
