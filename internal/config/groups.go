package config

import "time"

// Groups holds the settings of the group coordinator.
type Groups struct {
	Topic         InternalTopic
	CommitTimeout time.Duration
}

var groupSettings []setting
