package config

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	defaultMemoryBudgetBytes = 256 << 20
	// cpuLimit is the size of the affinity mask that sched_setaffinity is given.
	cpuLimit = 1024
)

func (l *loader) resolveNode() error {
	if other, ok := l.given["broker.id"]; ok {
		if id, _ := strconv.Atoi(other.text); id != int(l.broker.NodeID) {
			return other.refuse("differs from node.id; remove one of them")
		}
	}
	roles := l.value("process.roles")
	if names := slices.Sorted(slices.Values(splitList(strings.ToLower(roles.text)))); !slices.Equal(names, []string{"broker", "controller"}) {
		return roles.from.refuse("%s is not supported, as a node runs alone; write broker,controller", quote(roles.text))
	}
	if l.broker.DefaultReplicationFactor > 1 {
		l.notify(slog.LevelWarn, "%s: default.replication.factor is above the one broker that there is, so creating a topic with the default will fail",
			l.value("default.replication.factor").from.origin)
	}
	cpus := l.value("engine.cpus")
	var err error
	if l.broker.EngineCPUs, err = parseCPUList(cpus.text); err != nil {
		return cpus.from.refuse("%v", err)
	}
	return nil
}

// parseCPUList reads the format of taskset --cpu-list, without strides.
func parseCPUList(text string) ([]int, error) {
	var listed [cpuLimit]bool
	for _, item := range splitList(text) {
		firstText, lastText, isRange := strings.Cut(item, "-")
		if !isRange {
			lastText = firstText
		}
		first, firstErr := strconv.Atoi(trim(firstText))
		last, lastErr := strconv.Atoi(trim(lastText))
		if firstErr != nil || lastErr != nil || first > last || last >= cpuLimit {
			return nil, fmt.Errorf("%s is not valid; write CPU numbers below %d and rising ranges, as in 0,2-3", quote(item), cpuLimit)
		}
		for cpu := first; cpu <= last; cpu++ {
			listed[cpu] = true
		}
	}
	var cpus []int
	for cpu, ok := range listed {
		if ok {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

func (l *loader) resolveFolders() error {
	logs, metadata := l.value("log.dirs"), l.value("metadata.log.dir")
	folders := logs.items()
	if len(folders) != 1 {
		return logs.from.refuse("%d folders are named; name exactly one", len(folders))
	}
	b := l.broker
	b.LogDir, b.MetadataDir = folders[0], metadata.text
	if b.MetadataDir == "" || isSameFolder(b.MetadataDir, b.LogDir) {
		b.MetadataDir = b.LogDir
		return nil
	}
	parent, name := filepath.Split(filepath.Clean(b.MetadataDir))
	if isSameFolder(parent, b.LogDir) && looksLikePartition(name) {
		return metadata.from.refuse("%s would be taken for a partition in log.dirs; choose a name that does not end in a hyphen and a number", quote(name))
	}
	return nil
}

func isSameFolder(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA == nil && errB == nil {
		return os.SameFile(infoA, infoB)
	}
	a, errA = filepath.Abs(a)
	b, errB = filepath.Abs(b)
	return errA == nil && errB == nil && a == b
}

func looksLikePartition(name string) bool {
	stem := strings.TrimRight(name, "0123456789")
	return stem != name && strings.HasSuffix(stem, "-")
}

func (l *loader) resolveMemoryBudget() error {
	budget, largestRequest := l.value("queued.max.request.bytes"), int64(l.broker.SocketRequestMaxBytes)
	switch {
	case budget.number <= 0:
		l.broker.QueuedMaxRequestBytes = max(defaultMemoryBudgetBytes, largestRequest)
	case budget.number < largestRequest:
		return budget.from.refuse("%d bytes cannot hold the largest request; raise it to %d, or lower socket.request.max.bytes",
			budget.number, largestRequest)
	default:
		l.broker.QueuedMaxRequestBytes = budget.number
	}
	return nil
}
