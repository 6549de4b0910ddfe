package config

import (
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Connections bounds the clients' connections.
type Connections struct {
	Max, MaxPerAddress int
	Overrides          map[netip.Addr]int // of MaxPerAddress
}

var limitSettings = []setting{
	{
		name: "max.connections", kind: int32From(0, ""), byDefault: "2147483647", scope: perListener,
		doc:   "How many connections may be open, but never more than their [share of the open files](limits.md#open-files-and-mappings).",
		store: func(b *Broker, v value) { b.Connections.Max = int(v.number) },
	},
	{
		name: "max.connections.per.ip", kind: int32From(0, ""), byDefault: "2147483647",
		doc:   "How many of them may come from one address.",
		store: func(b *Broker, v value) { b.Connections.MaxPerAddress = int(v.number) },
	},
	{
		name: "max.connections.per.ip.overrides", kind: freeText("list of host:count"),
		doc: "The same for single hosts. Names are resolved at the start.",
	},
	{
		name: "memory.limit.bytes", kind: int64From(0, "bytes"), byDefault: "0",
		doc: "The memory from which the [budgets](limits.md#memory) follow. 0 means the cgroup's limit, or else the machine's memory. Not a Kafka setting.",
	},
}

// memoryShares lower the defaults of some settings where memory is short, each to the memory over its number.
var memoryShares = map[string]int64{
	"socket.request.max.bytes":          32,
	"log.cleaner.dedupe.buffer.size":    16,
	"max.group.member.bytes.per.broker": 32,
	"max.group.offset.bytes.per.broker": 16,
	"max.groups.per.broker":             32 * 1024,
	"max.transactional.ids.per.broker":  32 * 400,
}

const leastMemoryBytes = 64 << 20

func (l *loader) resolveMemory(available int64) error {
	limit := l.value("memory.limit.bytes")
	l.broker.MemoryBytes = math.MaxInt64 // for the checks that follow a refusal, too
	switch {
	case limit.number == 0 && available == 0:
	case limit.number == 0:
		l.broker.MemoryBytes = max(available, leastMemoryBytes)
	case limit.number < leastMemoryBytes:
		return limit.from.refuse("a node needs at least %d bytes", leastMemoryBytes)
	default:
		l.broker.MemoryBytes = limit.number
	}
	for _, s := range settings {
		if share, scales := memoryShares[s.name]; scales {
			l.lowerDefault(s, l.broker.MemoryBytes/share)
		}
	}
	return nil
}

func (l *loader) resolveConnectionLimits() error {
	for i := range l.broker.Listeners {
		listener := &l.broker.Listeners[i]
		if own, given := l.override(listener.Name, "max.connections"); given {
			listener.MaxConnections = new(int(own.number))
		}
	}
	list, limits := l.value("max.connections.per.ip.overrides"), &l.broker.Connections
	for _, item := range list.items() {
		at := strings.LastIndex(item, ":")
		count, err := strconv.ParseUint(trim(item[at+1:]), 10, 31)
		if at <= 0 || err != nil {
			return list.from.refuse("%s is not valid; write host:count", quote(item))
		}
		addresses, err := net.LookupIP(strings.Trim(trim(item[:at]), "[]"))
		if err != nil {
			return list.from.refuse("%s names no host that can be found; correct it, or write an address", quote(item))
		}
		if limits.Overrides == nil {
			limits.Overrides = map[netip.Addr]int{}
		}
		for _, ip := range addresses {
			address, _ := netip.AddrFromSlice(ip)
			limits.Overrides[address.Unmap()] = int(count)
		}
	}
	if perAddress := l.value("max.connections.per.ip"); perAddress.number == 0 && len(limits.Overrides) == 0 {
		return perAddress.from.refuse("nobody could connect; name some hosts in max.connections.per.ip.overrides")
	}
	return nil
}
