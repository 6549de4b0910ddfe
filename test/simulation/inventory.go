package simulation

import (
	"millrace/engine"
	"millrace/internal/state/metadata"
	"millrace/internal/storage/inventory"
)

// inventoryLagMs is how long an entry waits to be written, on a broker that stages its writes.
const inventoryLagMs = 50

// holding is a replica's slot in the inventory, which outlasts its folder. It has the entry at each stage of its way.
type holding struct {
	broker *broker

	stored   inventory.Entry // by the process
	lagsToMs int64           // until when that is not in the page cache, or 0
	cached   inventory.Entry // a kill leaves this
	synced   inventory.Entry // a power cut leaves this or the cached one

	outdated bool // a power cut has set it back, and the replica has not committed a record since
}

func (h *holding) Entry() inventory.Entry { return h.stored }

func (h *holding) Store(entry inventory.Entry) error {
	h.catchUp()
	h.stored = entry
	switch {
	case !h.broker.stagesWrites():
		h.cached = entry
	case h.lagsToMs == 0:
		h.lagsToMs = h.broker.world.nowMs + inventoryLagMs
	}
	return nil
}

func (h *holding) StoreDurably(entry inventory.Entry) error {
	h.stored = entry
	return h.broker.process.SyncInventory()
}

// catchUp does what a lagging inventory has done by now. It comes before any use of the cached entry.
func (h *holding) catchUp() {
	if b := h.broker; h.lagsToMs != 0 && h.lagsToMs <= b.world.nowMs && !b.hangs() {
		h.cached, h.lagsToMs = h.stored, 0
	}
}

func (h *holding) sync() { h.cached, h.synced, h.lagsToMs = h.stored, h.stored, 0 }

// isDurable reports whether the replica will be listed as synced after any power cut.
func (h *holding) isDurable() bool {
	h.catchUp()
	return h.cached.Durable && h.synced.Durable
}

// mayPassForDurable reports whether it will be after some.
func (h *holding) mayPassForDurable() bool {
	h.catchUp()
	return h.cached.Durable || h.synced.Durable
}

func (d *disk) eachHolding(visit func(*holding)) {
	for _, h := range d.inventory {
		if h != nil {
			h.catchUp()
			visit(h)
		}
	}
}

func (p *process) Entry(id metadata.PartitionID) (entry inventory.Entry, listed bool) {
	if h := p.disk.inventory[id.Partition]; h != nil {
		return h.stored, true
	}
	return inventory.Nothing(), false
}

func (p *process) Entries() map[metadata.PartitionID]inventory.Entry {
	entries := map[metadata.PartitionID]inventory.Entry{}
	for index, h := range p.disk.inventory {
		if h != nil {
			entries[partitionID(int32(index))] = h.stored
		}
	}
	return entries
}

func (p *process) PutEntry(id metadata.PartitionID, entry inventory.Entry) (engine.Slot, error) {
	if p.disk.inventory[id.Partition] == nil {
		p.disk.inventory[id.Partition] = &holding{broker: p.broker, cached: inventory.Nothing(), synced: inventory.Nothing()}
	}
	h := p.disk.inventory[id.Partition]
	return h, h.Store(entry)
}

func (p *process) SyncInventory() error {
	p.disk.eachHolding((*holding).sync)
	return nil
}

// writeBack is the kernel's, which in time brings the inventory to the disk unasked.
func (b *broker) writeBack() {
	b.disk.eachHolding(func(h *holding) { h.synced = h.cached })
}
