package capacity

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func TestTheSharesNeverExceedTheLimits(t *testing.T) {
	for _, node := range []Node{
		{Threads: 2, Disks: 1, CleanerThreads: 1, Listeners: 1},
		{Threads: 4, Disks: 2, CleanerThreads: 1, Listeners: 3, TLSListeners: 2},
		{Threads: 64, Disks: 24, CleanerThreads: 8, Listeners: 2, TLSListeners: 2},
	} {
		for files := 16; files < 1<<31; files += files / 4 {
			for _, mappings := range []int{4096, 65_530, 1 << 20, 1<<31 - 1} {
				s, err := Divide(Limits{files, mappings}, node)
				if err != nil {
					continue
				}
				disks := node.Disks * (diskDescriptors + s.Disk.Segments + s.Disk.JobDescriptors)
				sockets := s.Accepted + node.TLSListeners*s.Handshakes + s.AdminConnections + s.Strangers + leastPeerDescriptors
				if used := nodeDescriptors + node.Threads*threadDescriptors + disks + sockets; used > files {
					t.Errorf("%+v takes %d of %d descriptors: %+v", node, used, files, s)
				}
				if used := node.Disks*(segmentMappings*s.Disk.Segments+s.Disk.Witnesses) + leastOtherMappings; used > mappings {
					t.Errorf("%+v takes %d of %d mappings: %+v", node, used, mappings, s)
				}
				if s.Accepted <= s.Connections+node.TLSListeners*s.Handshakes {
					t.Errorf("%+v has no descriptor with which to refuse a connection: %+v", node, s)
				}
			}
		}
	}
}

func TestARefusalNamesALimitThatWillDo(t *testing.T) {
	node := Node{Threads: 16, Disks: 4, CleanerThreads: 1, Listeners: 2, TLSListeners: 1}
	limits, advice := Limits{OpenFiles: 100, Mappings: 500}, regexp.MustCompile(`to (\d+) or more$`)
	for _, low := range []struct {
		name  string
		limit *int
	}{{"vm.max_map_count", &limits.Mappings}, {"open files", &limits.OpenFiles}} {
		_, err := Divide(limits, node)
		if err == nil || !strings.Contains(err.Error(), low.name) {
			t.Fatalf("got %v, want a complaint about %s", err, low.name)
		}
		*low.limit, _ = strconv.Atoi(advice.FindStringSubmatch(err.Error())[1])
	}
	if _, err := Divide(limits, node); err != nil {
		t.Errorf("with %+v: %v", limits, err)
	}
}
