package config

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"unicode"
)

const environmentPrefix = "MILLRACE_"

// ClientEnvironmentPrefix starts the variables of the client commands, which are no settings of a broker.
const ClientEnvironmentPrefix = environmentPrefix + "CLI_"

// environmentSpelling follows the convention of Kafka's container images.
var environmentSpelling = strings.NewReplacer("___", "-", "__", "_", "_", ".")

// assignment is one name=value as the operator gave it.
type assignment struct {
	name   string
	text   string
	origin string // such as "server.properties:12"; empty for a default
}

func newAssignment(name, text, origin string) assignment {
	return assignment{name: trim(name), text: trim(text), origin: origin}
}

// trim also drops the invisible characters that come along with text copied from a web page.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

// refuse returns an error that says where the assignment was made.
func (a assignment) refuse(format string, args ...any) error {
	cause := fmt.Sprintf(format, args...)
	if a.origin == "" {
		return fmt.Errorf("%s (by default %s): %s", a.name, a.text, cause)
	}
	return fmt.Errorf("%s: %s: %s", a.origin, a.name, cause)
}

func (l *loader) gather(sources Sources) error {
	if sources.File != "" {
		assignments, err := readProperties(sources.File)
		if err != nil {
			return err
		}
		if len(assignments) == 0 {
			l.notify(slog.LevelWarn, "%s holds no settings", sources.File)
		}
		for _, a := range assignments {
			if earlier, ok := l.given[a.name]; ok && earlier.text != a.text && isKnown(a.name) {
				l.notify(slog.LevelWarn, "%s: %s is set again and replaces the value at %s", a.origin, a.name, earlier.origin)
			}
			l.given[a.name] = a
		}
	}
	for _, variable := range sources.Environment {
		key, text, _ := strings.Cut(variable, "=")
		if rest, ok := strings.CutPrefix(key, environmentPrefix); ok && !strings.HasPrefix(key, ClientEnvironmentPrefix) {
			a := newAssignment(environmentSpelling.Replace(strings.ToLower(rest)), text, key)
			l.given[a.name] = a
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sources.Overrides)) {
		a := newAssignment(name, sources.Overrides[name], "override")
		l.given[a.name] = a
	}
	return nil
}

// checkSpelling refuses habits from other formats, which would otherwise end up in a folder's or a rack's name.
func (a assignment) checkSpelling() error {
	switch {
	case strings.IndexAny(a.text, "\"'“‘") == 0:
		return a.refuse("the quotation marks would be part of the value; remove them")
	case strings.Contains(a.text, " #") || strings.Contains(a.text, "\t#"):
		return a.refuse("the comment would be part of the value; give it its own line")
	case strings.ContainsFunc(a.text, func(r rune) bool { return r < ' ' }):
		return a.refuse(`%s holds a control character; remove it, or write \\ for a backslash`, quote(a.text))
	}
	return nil
}
