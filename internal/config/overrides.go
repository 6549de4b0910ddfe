package config

import (
	"log/slog"
	"maps"
	"slices"
	"strings"
)

const overridePrefix = "listener.name."

// scope says how narrowly a setting can be overridden.
type scope uint8

const (
	perBroker    scope = iota
	perListener        // listener.name.<listener>.<setting>
	perMechanism       // also listener.name.<listener>.<SASL mechanism>.<setting>
)

// findOverride returns the setting that a name overrides, and what stands between the prefix and that setting.
func findOverride(name string) (s setting, qualifier string, found bool) {
	rest, found := strings.CutPrefix(name, overridePrefix)
	if !found {
		return setting{}, "", false
	}
	for _, s := range settings {
		if qualifier, found = strings.CutSuffix(rest, "."+s.name); found && s.scope != perBroker {
			return s, qualifier, true
		}
	}
	return setting{}, "", false
}

// parseOverrides keeps each override under its whole name. One that guards access must not be missed through a slip.
func (l *loader) parseOverrides() error {
	for _, name := range slices.Sorted(maps.Keys(l.given)) {
		s, qualifier, found := findOverride(name)
		if !found {
			continue
		}
		given := l.given[name]
		if qualifier != strings.ToLower(qualifier) {
			return given.refuse("write the name in lower case")
		}
		if !l.namesListener(qualifier, s.scope) {
			l.notify(slog.LevelWarn, "%s: %s has no effect, because this node has no such listener", given.origin, name)
		}
		s.name, s.synonyms = name, nil
		v, err := l.parseSetting(s)
		if err != nil {
			return err
		}
		l.broker.values[name] = v
	}
	return nil
}

func (l *loader) namesListener(qualifier string, within scope) bool {
	return slices.ContainsFunc(splitList(l.value("listeners").text+","+l.value("controller.listener.names").text), func(item string) bool {
		name, _, _ := strings.Cut(strings.ToLower(item), "://")
		return qualifier == name || within == perMechanism && strings.HasPrefix(qualifier, name+".")
	})
}

// listenerValue returns the value in force on a listener: its own, or else the broker's.
func (l *loader) listenerValue(listener, name string) value {
	if v, own := l.override(listener, name); own {
		return v
	}
	return l.value(name)
}

// override returns a listener's own value. The name of a perMechanism setting may start with a mechanism and a dot.
func (l *loader) override(listener, name string) (v value, own bool) {
	v, own = l.broker.values[overridePrefix+strings.ToLower(listener+"."+name)]
	return v, own
}

func (b *Broker) describeOverrides() (entries []Entry) {
	for name, v := range b.values {
		if s, _, found := findOverride(name); found {
			entry := b.describe(&s)
			entry.Name, entry.Value, entry.ReadOnly = name, v.text, true
			entry.Origins = append([]Origin{{name, v.text, SourceStart}}, entry.Origins...)
			entries = append(entries, entry)
		}
	}
	return entries
}
