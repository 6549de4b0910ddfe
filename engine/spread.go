package engine

import "hash/fnv"

// handlerNumber spreads a topic's partitions over the handlers, each topic from a start of its own. It goes by nothing that is
// particular to this broker. So brokers with the same number of handlers agree, and a follower's thread copies from one thread of a leader.
//
// The leaders of a topic take its partitions in turn. If their number shares a factor with that of the handlers, plain
// round robin would give a broker all that it leads on a few of them: with 4 leaders and 64 handlers, on 16. So each time that
// both rounds end together, the next begins one handler further on.
func handlerNumber(spec *PartitionSpec, handlers int) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(spec.Topic))
	index, leaders := int(spec.Index), max(spec.PreferredLeaders, 1)
	factor := greatestCommonDivisor(leaders, handlers)
	commonRound := leaders / factor * handlers
	return (int(hash.Sum32()) + index + index/commonRound%factor) % handlers
}

func greatestCommonDivisor(a, b int) int {
	for b > 0 {
		a, b = b, a%b
	}
	return a
}
