package replica

import (
	"slices"

	"millrace/internal/state/metadata"
)

// Condition is what a driver knows of a replica's disk and log.
type Condition interface {
	OnFailedDisk() bool
	OnHungDisk() bool
	// Sound reports whether the replica has its log, with nothing lost, on a disk that works. It may be slow.
	Sound() bool
}

// Diagnosis is what the controller has to hear of a replica.
type Diagnosis int

// The diagnoses.
const (
	// ReportNothing says that the metadata is right.
	ReportNothing Diagnosis = iota
	// ReportFailed calls for metadata.LoseReplicas.
	ReportFailed
	// Suspend calls for metadata.SuspendReplicas.
	Suspend
	// Resume calls for the same command, with Resume set.
	Resume
	// AwaitRecovery says that the metadata is right for now. The replica may become sound without any news.
	AwaitRecovery
)

// Diagnose compares a broker's replica with what the metadata says of it.
func Diagnose(own Condition, self int32, state *metadata.Partition, level metadata.Level) Diagnosis {
	shownAsFailed := slices.Contains(state.Failed, self)
	switch {
	case !slices.Contains(state.Replicas, self):
	case own.OnFailedDisk():
		if !shownAsFailed || slices.Contains(state.ELR, self) { // as after a hang that ended in a failure
			return ReportFailed
		}
	case level < metadata.Level2:
	case own.OnHungDisk():
		if !shownAsFailed {
			return Suspend
		}
	case !shownAsFailed:
	case own.Sound():
		return Resume
	default:
		return AwaitRecovery
	}
	return ReportNothing
}
