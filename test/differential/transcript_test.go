//go:build interop

package differential

import (
	"fmt"
	"slices"
	"strings"
)

// A transcript is what one broker answered in one scenario.
type transcript []field

// A field is one value of a reply, at a path such as "v7: reply.Topics[a].Partitions[0].ErrorCode". The
// fields of a struct or list follow it, and their paths begin with its path.
type field struct{ path, value string }

// Values of fields that are not data.
const (
	present = "present"
	absent  = "absent"
	closed  = "closed" // in place of a reply
)

func (t transcript) String() string {
	var text strings.Builder
	for _, f := range t {
		if f.value != present {
			fmt.Fprintf(&text, "%s = %s\n", f.path, f.value)
		}
	}
	return text.String()
}

func (t transcript) byPath() map[string]string {
	values := make(map[string]string, len(t))
	for _, f := range t {
		values[f.path] = f.value
	}
	return values
}

// A mismatch is a field on which the brokers disagree.
type mismatch struct{ scenario, path, kafka, ours string }

func (m mismatch) String() string {
	return fmt.Sprintf("%s: Kafka %s, ours %s", m.path, m.kafka, m.ours)
}

// compare lists the mismatches. A struct that one side lacks counts once, not once for each of its fields.
func compare(scenario string, kafka, ours transcript) []mismatch {
	kafkaValues, ourValues := kafka.byPath(), ours.byPath()
	var mismatches []mismatch
	var oneSided []string
	seen := map[string]bool{}
	for _, f := range slices.Concat(kafka, ours) {
		if seen[f.path] || slices.ContainsFunc(oneSided, func(parent string) bool { return strings.HasPrefix(f.path, parent+".") }) {
			continue
		}
		seen[f.path] = true
		m := mismatch{scenario, f.path, valueAt(kafkaValues, f.path), valueAt(ourValues, f.path)}
		if m.kafka == m.ours {
			continue
		}
		mismatches = append(mismatches, m)
		if m.kafka == present || m.ours == present {
			oneSided = append(oneSided, f.path)
		}
	}
	return mismatches
}

func valueAt(values map[string]string, path string) string {
	if value, ok := values[path]; ok {
		return value
	}
	return absent
}
