package admin

import (
	"millrace/internal/kafka/scrubbing"
	"millrace/internal/storage/slots"
)

// MaxTopics is how many topics are reported by name. The rest are summed under Others.
const MaxTopics = 2000

// Others stands for the topics or groups beyond a limit. No topic can have this name.
const Others = "(other)"

// MetadataLog is how a controller's writes to its log fare.
type MetadataLog struct {
	Writable     bool
	WriteSeconds float64
}

// Report is a node's state at one moment. Times are in seconds. Its JSON is for the status page alone.
type Report struct {
	Node             int32  `json:"node"`
	NotReady         string `json:"notReady"` // the reason
	Cluster          string `json:"cluster"`  // empty until the node has the metadata, as is all that follows
	ActiveController bool   `json:"activeController"`
	// MetadataLog is nil on a node that is only a broker.
	MetadataLog *MetadataLog `json:"-"`

	// RecoveryUnfinished says that the quorum was rebuilt, and that retention and compaction are still paused.
	RecoveryUnfinished bool `json:"-"`

	Brokers []Broker `json:"brokers"`
	// Offline counts the cluster's partitions, and the others this broker's.
	Offline         int `json:"offline"`
	Replicas        int `json:"-"`
	Led             int `json:"-"`
	UnderReplicated int `json:"-"`
	UnderMinISR     int `json:"underMinISR"`

	// The rest is empty unless the node serves as a broker.
	Uptime           float64        `json:"uptime"`
	Handlers         []Handler      `json:"handlers"`
	Connections      map[string]int `json:"connections"` // by listener
	ConnectionFaults uint64         `json:"-"`
	ConnectionMoves  uint64         `json:"-"`
	APIs             []API          `json:"apis"`
	Topics           []Topic        `json:"topics"`
	NamesHidden      bool           `json:"namesHidden"` // all topics and groups are under Others

	Scrubbing []scrubbing.Folder `json:"scrubbing"`

	// SurveyAge is that of the disks, the groups and the topics' sizes. It is nil until there are any.
	SurveyAge *float64 `json:"surveyAge"`
	Disks     []Disk   `json:"disks"`
	Groups    []Group  `json:"groups"`
}

// Broker is a member of the cluster.
type Broker struct {
	ID        int32    `json:"id"`
	Addresses []string `json:"addresses"`
	Rack      string   `json:"rack"`
	Fenced    bool     `json:"fenced"`
	Stopping  bool     `json:"stopping"`
	Led       int      `json:"led"`
	Replicas  int      `json:"replicas"`
}

// Handler is a pinned thread.
type Handler struct {
	CPU             float64 `json:"cpu"`
	RequestRing     int     `json:"requestRing"`
	ResponseRing    int     `json:"responseRing"`
	WaitingProduces int     `json:"waitingProduces"`
	WaitingFetches  int     `json:"waitingFetches"`
	Overdue         bool    `json:"overdue"` // it has not answered, so that its counters are old
}

// API counts the responses of one Kafka API.
type API struct {
	Name      string            `json:"name"`
	Latencies Latencies         `json:"latencies"`
	Errors    map[string]uint64 `json:"errors"`
}

// Traffic is what this broker has taken in and sent out for a topic.
type Traffic struct {
	RecordsIn      uint64 `json:"recordsIn"`
	BytesIn        uint64 `json:"bytesIn"`
	BytesOut       uint64 `json:"bytesOut"`
	ReplicationOut uint64 `json:"-"`
}

// Add counts other too.
func (t *Traffic) Add(other Traffic) {
	t.RecordsIn += other.RecordsIn
	t.BytesIn += other.BytesIn
	t.BytesOut += other.BytesOut
	t.ReplicationOut += other.ReplicationOut
}

// Topic has the cluster's partitions, and this broker's bytes.
type Topic struct {
	Name            string `json:"name"`
	Partitions      int    `json:"partitions"`
	UnderReplicated int    `json:"underReplicated"`
	Offline         int    `json:"offline"`
	LogBytes        int64  `json:"logBytes"`
	Traffic
}

// Disk is a folder of log.dirs.
type Disk struct {
	Dir          string `json:"dir"`
	Online       bool   `json:"online"`
	Hung         bool   `json:"hung"`
	Hangs        int64  `json:"hangs"` // since the broker started
	Full         bool   `json:"full"`
	TotalBytes   int64  `json:"totalBytes"`
	FreeBytes    int64  `json:"freeBytes"`
	ReserveBytes int64  `json:"reserveBytes"`
	// Journal is nil for a folder that had failed before the broker started.
	Journal *Journal `json:"journal"`
	// Segments is nil in the same case.
	Segments *slots.Stats `json:"-"`
}

// Journal is that of a Disk. Its counters begin with the broker's start.
type Journal struct {
	Syncs         int64 `json:"syncs"`
	WrittenBytes  int64 `json:"writtenBytes"`
	Refusals      int64 `json:"refusals"`
	UsedBytes     int64 `json:"usedBytes"`
	CapacityBytes int64 `json:"capacityBytes"`
}
