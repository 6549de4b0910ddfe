package monitor

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/admin"
	"millrace/internal/kafka/errcode"
	"millrace/internal/state/metadata"
	"millrace/server/internal/catalog"
)

// reportPatience is how long a report waits for a thread, or for the slow figures, before it makes do with older figures.
const reportPatience = time.Second

// Report gathers all that the metrics and the status page show.
func (m *Monitor) Report() *admin.Report {
	r := &admin.Report{Node: m.settings.NodeID}
	if err := m.whyNotReady(); err != nil {
		r.NotReady = err.Error()
	}
	c := m.controller.Load()
	if c == nil {
		return r
	}
	r.Cluster, r.ActiveController = c.ClusterID(), c.IsActive()
	if m.settings.IsController {
		r.MetadataLog = &admin.MetadataLog{Writable: c.StoreFault() == nil, WriteSeconds: c.WriteTime().Seconds()}
	}
	reportCluster(r, c.Metadata.Image())
	if b := m.broker.Load(); b != nil {
		b.report(r)
	}
	return r
}

func (b *broker) report(r *admin.Report) {
	b.slowFigures.request(b.Tasks, b.gatherSlowFigures)
	samples, overdue := b.sampleThreads(reportPatience)
	uptime := b.Threads[0].Handler.Uptime() // at once, since rates are taken from it
	slow, _ := b.slowFigures.await(reportPatience)
	r.Uptime, r.APIs, r.Topics = uptime.Seconds(), reportAPIs(samples), reportTopics(b.Catalog.Current(), samples, slow.logBytes)
	r.Disks, r.Groups, r.Connections = b.withNewFigures(slow.disks), slow.groups, b.Connections()
	r.Scrubbing = b.Scrubber.Status()
	if !slow.began.IsZero() {
		r.SurveyAge = new(time.Since(slow.began).Seconds())
	}
	for i, sample := range samples {
		h := admin.Handler{CPU: sample.load.CPU.Seconds(), WaitingProduces: sample.load.WaitingAppends, WaitingFetches: sample.load.WaitingFetches, Overdue: slices.Contains(overdue, i)}
		h.RequestRing, h.ResponseRing = b.Threads[i].Handler.RingDepths()
		r.Handlers = append(r.Handlers, h)
		r.ConnectionFaults += sample.faults
		r.ConnectionMoves += sample.moves
	}
}

// withNewFigures adds those that cost nothing to read. They must be as new as the uptime, since rates are taken from them.
func (b *broker) withNewFigures(surveyed []admin.Disk) []admin.Disk {
	disks := slices.Clone(surveyed) // Other reports share the survey.
	for i := range disks {
		disks[i].Hangs, disks[i].Hung = b.Engine.Hangs(disks[i].Dir)
		disks[i].Online = disks[i].Online && !disks[i].Hung
		if stats, inUse := b.Engine.SegmentStats(disks[i].Dir); inUse {
			disks[i].Segments = &stats
		}
		if s, inUse := b.Engine.JournalStats(disks[i].Dir); inUse {
			disks[i].Journal = &admin.Journal{
				Syncs: s.Rounds, WrittenBytes: s.WrittenBytes, Refusals: s.RefusedParts, UsedBytes: s.UsedBytes, CapacityBytes: s.CapacityBytes,
			}
		}
	}
	return disks
}

func reportCluster(r *admin.Report, image *metadata.Image) {
	led, held := make(map[int32]int), make(map[int32]int)
	for t := range image.UnsortedTopics {
		minISR := image.MinISR(t)
		for i := range t.Partitions {
			p := &t.Partitions[i]
			led[p.Leader]++
			for _, id := range p.Replicas {
				held[id]++
			}
			if p.Leader == r.Node && isUnderReplicated(p) {
				r.UnderReplicated++
			}
			if p.Leader == r.Node && len(p.ISR) < image.Quorum(p, minISR) {
				r.UnderMinISR++
			}
		}
	}
	r.RecoveryUnfinished = image.Restoration().Unfinished()
	r.Led, r.Replicas, r.Offline = led[r.Node], held[r.Node], led[metadata.NoLeader]
	for _, b := range image.Brokers() {
		shown := admin.Broker{ID: b.ID, Rack: b.Rack, Fenced: b.Fenced, Stopping: b.ShuttingDown, Led: led[b.ID], Replicas: held[b.ID]}
		for _, e := range b.Endpoints {
			shown.Addresses = append(shown.Addresses, fmt.Sprint(e.Listener, "://", net.JoinHostPort(e.Host, fmt.Sprint(e.Port))))
		}
		r.Brokers = append(r.Brokers, shown)
	}
}

// isUnderReplicated does not count the replicas that a reassignment is still filling.
func isUnderReplicated(p *metadata.Partition) bool { return len(p.ISR) < len(p.Replicas)-len(p.Adding) }

func reportAPIs(samples []threadSample) (used []admin.API) {
	failures := make(map[kmsg.Key]map[string]uint64)
	for _, sample := range samples {
		for f, count := range sample.failures {
			if failures[f.key] == nil {
				failures[f.key] = make(map[string]uint64)
			}
			failures[f.key][errorName(f.code)] += count
		}
	}
	for key := range kmsg.Key(kmsg.MaxKey + 1) {
		sum := admin.API{Name: key.Name(), Errors: failures[key]}
		for _, sample := range samples {
			if int(key) < len(sample.latencies) {
				sum.Latencies.Add(&sample.latencies[key])
			}
		}
		if sum.Latencies.Count() > 0 || key == kmsg.Produce || key == kmsg.Fetch {
			used = append(used, sum)
		}
	}
	return used
}

// errorName is a label of the metrics. It is not code.String(), as the labels keep the older names of a few codes.
func errorName(code errcode.Code) string { return kerr.TypedErrorForCode(int16(code)).Message }

func reportTopics(snapshot *catalog.Snapshot, samples []threadSample, logBytes map[metadata.TopicID]int64) []admin.Topic {
	traffic := func(slot catalog.TrafficSlot) (sum admin.Traffic) {
		for _, sample := range samples {
			if slot.Index < len(sample.traffic) && sample.traffic[slot.Index].lease == slot.Lease {
				sum.Add(sample.traffic[slot.Index].Traffic)
			}
		}
		return sum
	}
	var topics []admin.Topic
	others := admin.Topic{Name: admin.Others, Traffic: traffic(catalog.TrafficSlot{})}
	for t := range snapshot.Topics {
		shown := &others
		if t.Slot.Index != 0 {
			topics = append(topics, admin.Topic{Name: t.Name, Traffic: traffic(t.Slot)})
			shown = &topics[len(topics)-1]
		}
		shown.Partitions += len(t.Partitions)
		shown.LogBytes += logBytes[t.ID]
		for i := range t.Partitions {
			if p := &t.Partitions[i]; p.Leader == metadata.NoLeader {
				shown.Offline++
			} else if isUnderReplicated(p) {
				shown.UnderReplicated++
			}
		}
	}
	slices.SortFunc(topics, func(a, b admin.Topic) int { return cmp.Compare(a.Name, b.Name) })
	if others.Partitions > 0 {
		topics = append(topics, others)
	}
	return topics
}
