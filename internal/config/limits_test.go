package config

import (
	"net/netip"
	"reflect"
	"testing"
)

func TestDefaultsShrinkWithTheMemory(t *testing.T) {
	for _, sources := range []Sources{{MemoryBytes: 512 << 20}, {MemoryBytes: 1 << 40, Overrides: map[string]string{"memory.limit.bytes": "536870912"}}} {
		if b, _ := mustLoad(t, sources); b.SocketRequestMaxBytes != 16<<20 || b.QueuedMaxRequestBytes != 64<<20 || b.Cleaner.DedupeBufferBytes != 32<<20 {
			t.Errorf("%+v: requests of %d in %d bytes, and %d for the cleaner", sources, b.SocketRequestMaxBytes, b.QueuedMaxRequestBytes, b.Cleaner.DedupeBufferBytes)
		}
	}
	b, _ := mustLoad(t, Sources{MemoryBytes: 512 << 20, Overrides: map[string]string{"socket.request.max.bytes": "104857600"}})
	if b.SocketRequestMaxBytes != 100<<20 {
		t.Errorf("a given value became %d", b.SocketRequestMaxBytes)
	}
}

func TestConnectionLimits(t *testing.T) {
	b, _ := loadText(t, "max.connections=9\nmax.connections.per.ip=0\nmax.connections.per.ip.overrides=10.0.0.1:2, [::1]:3\nlistener.name.plaintext.max.connections=4")
	want := Connections{Max: 9, Overrides: map[netip.Addr]int{netip.MustParseAddr("10.0.0.1"): 2, netip.IPv6Loopback(): 3}}
	if !reflect.DeepEqual(b.Connections, want) || *b.Listeners[0].MaxConnections != 4 {
		t.Errorf("got %+v", b.Connections)
	}
}
