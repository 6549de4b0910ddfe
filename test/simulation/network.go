package simulation

const (
	controllerNode = 0
	maxBrokers     = 5
	maxStragglerMs = 5000
)

// traffic is a kind of message. Each has connections of its own, so one can stall while the others flow.
type traffic int

const (
	fetchRequests traffic = iota
	fetchResponses
	heartbeats // registrations and verdicts too
	isrChanges
	metadataUpdates
	transactionRequests // of producers, and of brokers to each other
	transactionResponses
	trafficKinds
)

func (t traffic) String() string {
	return [...]string{"fetch requests", "fetch responses", "heartbeats", "ISR changes", "metadata", "transaction requests", "transaction responses"}[t]
}

type network struct {
	blockedUntilMs [trafficKinds][maxBrokers + 1][maxBrokers + 1]int64
}

// send delivers a message late, and so perhaps out of order: once, twice or never.
func (w *world) send(kind traffic, from, to int32, deliver func()) {
	w.sendEvent(kind, from, to, event{happen: deliver})
}

func (w *world) reaches(kind traffic, from, to int32) bool {
	return w.nowMs >= w.network.blockedUntilMs[kind][from][to]
}

func (w *world) sendEvent(kind traffic, from, to int32, deliver event) {
	if !w.reaches(kind, from, to) {
		return
	}
	delayMs := w.between(1, w.latencyMs)
	if s := w.storm; s != nil {
		switch {
		case w.chance(s.loss):
			w.note(lostMessage, "%v from %d to %d", kind, from, to)
			return
		case w.chance(s.repetition):
			w.note(repeatedMessage, "%v from %d to %d", kind, from, to)
			w.schedule(w.span(maxStragglerMs), deliver)
		case w.chance(s.straggling):
			w.note(delayedMessage, "%v from %d to %d", kind, from, to)
			delayMs += w.span(maxStragglerMs)
		}
	}
	w.schedule(delayMs, deliver)
}

// block drops one kind of traffic in one direction, for a time.
func (w *world) block(kind traffic, from, to int32, ms int64) {
	w.network.blockedUntilMs[kind][from][to] = w.nowMs + ms
}

// sever drops all traffic between two nodes, for a time.
func (w *world) sever(a, b int32, ms int64) {
	for kind := range trafficKinds {
		w.block(kind, a, b, ms)
		w.block(kind, b, a, ms)
	}
}

func (w *world) mendNetwork() { w.network = network{} }
