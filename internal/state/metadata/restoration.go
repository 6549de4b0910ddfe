package metadata

import (
	"math"
	"slices"

	"millrace/internal/kafka/errcode"
)

// RecoveryFeature is the name under which ApiVersions and UpdateFeatures know a restoration: 1 until it is finished.
const RecoveryFeature = "millrace.recovery"

// Restoration is the state of a cluster whose quorum was rebuilt from metadata that may be out of date. It never changes.
//
// Such metadata cannot say who has a partition's committed records, nor even which partitions there are. So no partition
// has a leader until every broker has said which replicas it holds (ReportHoldings), and those have been compared.
type Restoration struct {
	// Generation tells this quorum from all earlier ones of the cluster. It is 0 if the quorum has never been rebuilt.
	Generation int64
	Awaited    []int32   // the brokers that have yet to report their holdings
	Heard      []int32   // those that have reported, or have been given up
	Adopted    []TopicID // the topics that the metadata lacked, so that their settings are not known
	// Finished is the operator's word that the settings are right again. Until then, retention and compaction remove nothing.
	Finished bool
}

// Restoration returns the state of the latest rebuilding of the quorum.
func (im *Image) Restoration() Restoration { return im.restoration }

// Unfinished reports whether the quorum was rebuilt, and the operator has yet to finish that.
func (r Restoration) Unfinished() bool { return r.Generation > 0 && !r.Finished }

// KnownBrokers returns the ids of all that may hold replicas, in order.
func (im *Image) KnownBrokers() []int32 {
	ids := slices.Clone(im.restoration.Awaited)
	for _, b := range im.brokers {
		ids = append(ids, b.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// A generation is a time in Unix milliseconds. Nothing says how far the lost quorum had counted, or a quorum that was rebuilt
// from the same backup before. So each counter starts again from a floor that grows with the time, faster than the counter can.
const (
	// FirstGeneration is the beginning of 2026, and stands in for a clock that is behind it.
	FirstGeneration int64 = 1_767_225_600_000
	// LastGeneration is in 2060, and leaves half of all leader epochs unused.
	LastGeneration = FirstGeneration + 1000<<30

	countsPerGeneration = 1000 // of log entries and of producer ids: a million a second
	generationsPerEpoch = 1000 // one a second
	firstEpochFloor     = 1_000_000

	// The margins are for a counter that has reached its floor, as after an import or under a wrong clock.
	countMargin = 1 << 32
	epochMargin = 1000
)

func countAfter(last, generation int64) int64 {
	if floor := generation * countsPerGeneration; last < floor-countsPerGeneration {
		return floor
	}
	return last + countMargin
}

func epochAfter(last int32, generation int64) int32 {
	floor := firstEpochFloor + (generation-FirstGeneration)/generationsPerEpoch
	if int64(last) < floor { // A margin here would run ahead of the clock, and a later recovery could fall behind it.
		return int32(floor)
	}
	return int32(min(int64(last)+epochMargin, math.MaxInt32))
}

// Lost returns what stands in for metadata of which no copy is left, and is fit only for Restore. All topics are then adopted from those brokers.
func Lost(brokers []int32) *Image { return &Image{restoration: Restoration{Awaited: brokers}} }

// Restore returns the image that a rebuilt quorum starts from. Its index is where the new log begins.
// generation must be above that of every earlier quorum, and from FirstGeneration to LastGeneration.
func (im *Image) Restore(generation int64) *Image {
	next := *im
	RaiseLevel{Level2}.apply(&next)
	next.index = uint64(countAfter(int64(im.index), generation))
	next.nextProducerID = countAfter(im.nextProducerID, generation)
	next.restoration = Restoration{Generation: generation, Awaited: im.KnownBrokers()}
	if im.restoration.Unfinished() {
		next.restoration.Adopted = im.restoration.Adopted
	}
	next.brokers = slices.Clone(im.brokers)
	for i := range next.brokers {
		next.brokers[i].Fenced = true
	}
	d := newDraft(&next)
	for _, t := range next.Topics() {
		partitions := d.writable(t.ID).Partitions
		for i := range partitions {
			partitions[i] = partitions[i].restored(generation)
		}
	}
	d.commit()
	return &next
}

// restored keeps of a partition only where its replicas were. A reassignment ends, with both its old replicas and its new ones.
func (p Partition) restored(generation int64) Partition {
	copies := int32(len(p.Target()))
	if census := p.Census(); census != nil {
		copies = census.Copies
	}
	return Partition{
		Leader: NoLeader, LastLeader: NoLeader, Replicas: p.Replicas,
		LeaderEpoch: epochAfter(p.LeaderEpoch, generation), PartitionEpoch: epochAfter(p.PartitionEpoch, generation),
		// No replica is known to have the committed records, so the one that has the latest will lead.
		Recovery: &Recovery{Committed: Committed{Certainty: AtLeast, End: LogEnd{Epoch: -1}}, Census: &Census{Copies: copies}},
	}
}

// checkCensusIsOver keeps a new topic or partition from taking the name of one that a broker has yet to report.
func (im *Image) checkCensusIsOver() error {
	if awaited := im.restoration.Awaited; len(awaited) > 0 {
		return errcode.Errorf(errcode.LeaderNotAvailable,
			"the cluster is being recovered, and waits for the brokers %v to say what they hold; see millrace cluster recovery", awaited)
	}
	return nil
}

// stopAwaiting notes that a broker has reported, or never will.
func (im *Image) stopAwaiting(broker int32) {
	r := &im.restoration
	if len(r.Awaited) > 0 {
		r.Awaited, r.Heard = without(r.Awaited, broker), with(r.Heard, broker)
	}
}

// FinishRestoration lets retention and compaction go on. The outcome has one entry in Errors.
type FinishRestoration struct{}

func (FinishRestoration) apply(next *Image) Outcome {
	err := next.checkCensusIsOver()
	if err == nil && next.restoration.Unfinished() {
		next.restoration = Restoration{Generation: next.restoration.Generation, Finished: true}
	}
	return Outcome{Errors: []error{err}}
}

func (FinishRestoration) encode(e *encoder) { e.begin(kindFinishRestoration) }

// restoration ends a snapshot, and is left out of that of a cluster which has had none.
func (e *encoder) restoration(r Restoration) {
	if r.Generation == 0 {
		return
	}
	e.int64(r.Generation)
	encodeList(e, r.Awaited, e.int32)
	encodeList(e, r.Heard, e.int32)
	encodeList(e, r.Adopted, e.id)
	e.bool(r.Finished)
}

func (d *decoder) restoration() Restoration {
	if len(d.rest) == 0 {
		return Restoration{}
	}
	r := Restoration{d.int64(), decodeList(d, d.int32), decodeList(d, d.int32), decodeList(d, d.id), d.bool()}
	if r.Generation < FirstGeneration || r.Generation > LastGeneration {
		d.fail()
	}
	return r
}
