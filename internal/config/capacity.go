package config

import "millrace/internal/sys/capacity"

// Needs returns what the node's shares of descriptors and mappings follow from.
func (b *Broker) Needs() capacity.Node {
	node := capacity.Node{Threads: len(b.EngineCPUs), Listeners: len(b.Listeners)}
	if b.IsBroker {
		node.Disks = len(b.LogDirs)
	}
	if b.IsBroker && b.Cleaner.Enabled {
		node.CleanerThreads = b.Cleaner.Threads
	}
	for _, listener := range b.Listeners {
		if listener.TLSSettings != nil {
			node.TLSListeners++
		}
	}
	return node
}
