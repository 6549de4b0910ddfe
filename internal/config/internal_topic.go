package config

// InternalTopic is how a coordinator's topic is created.
type InternalTopic struct {
	Partitions        int32
	ReplicationFactor int16 // 0 if not given
	SegmentBytes      int
	MinInsyncReplicas int // 0 for the broker's default
}
