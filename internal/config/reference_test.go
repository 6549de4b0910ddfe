package config

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/configuration.md")

const (
	referencePage   = "../../docs/configuration.md"
	generatedMarker = "<!-- The rest is generated: go test ./internal/config -run Reference -update -->\n"
)

func TestReferenceIsCurrent(t *testing.T) {
	page, err := os.ReadFile(referencePage)
	if err != nil {
		t.Fatal(err)
	}
	introduction, _, _ := strings.Cut(string(page), generatedMarker)
	want := introduction + generatedMarker + reference()
	if *update {
		if err := os.WriteFile(referencePage, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Error("docs/configuration.md is stale; run go test ./internal/config -run Reference -update")
	}
}

type markdown struct{ strings.Builder }

func (m *markdown) table(title, lead string, columns ...string) {
	fmt.Fprintf(&m.Builder, "\n## %s\n\n%s\n\n", title, lead)
	m.row(columns...)
	m.WriteString(strings.Repeat("|---", len(columns)) + "|\n")
}

func (m *markdown) row(cells ...string) {
	fmt.Fprintf(&m.Builder, "| %s |\n", strings.Join(cells, " | "))
}

func code(words ...string) string {
	spans := make([]string, len(words))
	for i, word := range words {
		switch word {
		case "":
			spans[i] = "empty"
		case unlimited:
			spans[i] = "no limit"
		default:
			spans[i] = "`" + word + "`"
		}
	}
	return strings.Join(spans, ", ")
}

func brokerNames(s setting) string {
	names := code(s.name)
	for _, other := range s.synonyms {
		names += ", else " + code(other.name)
	}
	return names
}

func reference() string {
	var m markdown
	m.table("Broker settings", "A change takes effect at the next start, but for the throttles' rates and `cordoned.log.dirs`.", "Name", "Values", "Default", "Meaning")
	for _, s := range settings {
		if s.topicName == "" {
			m.row(brokerNames(s), s.kind.String(), cmp.Or(s.defaultDoc, code(s.byDefault)), s.doc)
		}
	}
	m.table("Topic settings", "The first name sets one topic. The second, among the broker's settings, sets the default for all topics. Both can change at run time.",
		"On a topic", "On the broker", "Values", "Default", "Meaning")
	for _, s := range settings {
		if s.topicName != "" {
			m.row(code(s.topicName), brokerNames(s), s.kind.String(), cmp.Or(s.defaultDoc, code(s.byDefault)), s.doc)
		}
	}
	for _, o := range topicOnlyOptions {
		if _, isFixed := o.kind.(fixed); !isFixed {
			m.row(code(o.name), "none", o.kind.String(), code(o.byDefault), o.doc)
		}
	}
	m.table("Topic settings with fixed behaviour", "Only values that describe what the broker does are accepted. Any other gets INVALID_CONFIG.",
		"Name", "Accepted", "Reason")
	for _, o := range topicOnlyOptions {
		if k, isFixed := o.kind.(fixed); isFixed {
			m.row(code(o.name), code(k.accepted...), k.reason)
		}
	}
	m.table("Kafka settings that stop the start", "These guard data or access, and millrace cannot honour them.", "Name", "Unless it is", "Reason")
	for _, s := range safeguards {
		m.row(code(s.name), code(s.harmless...), s.reason)
	}
	m.table("Kafka settings that get a warning", "The broker starts, without their effect.", "Names", "Unless they are", "Reason")
	for _, s := range ignoredWithWarning {
		m.row(code(s.names...), code(s.harmless...), s.reason)
	}
	return m.String()
}
