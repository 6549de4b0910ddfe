package config

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Entry describes one setting. Only those in the tables are ever described, and a secret's Value is empty.
type Entry struct {
	Name, Value string
	Type        Type
	ReadOnly    bool
	Doc         string
	// Origins are the places that have a value for the setting. Each beats those after it.
	Origins []Origin
}

// Origin is a value for a setting, with the name and the place under which it was given.
type Origin struct {
	Name, Value string
	Source      Source
}

// Source returns where the value in force comes from.
func (e Entry) Source() Source {
	if len(e.Origins) == 0 {
		return SourceDefault
	}
	return e.Origins[0].Source
}

// Source is a place where values are given, numbered as on the wire.
type Source int8

// The sources.
const (
	SourceTopic   Source = 1
	SourceBroker  Source = 2 // set at run time for one broker
	SourceCluster Source = 3 // set at run time for all
	SourceStart   Source = 4 // the file, the environment or an override
	SourceDefault Source = 5
	SourceGroup   Source = 8
)

// Type is the type of a setting's values, numbered as on the wire.
type Type int8

// The types.
const (
	TypeBoolean Type = 1 + iota
	TypeString
	TypeInt
	TypeShort
	TypeLong
	TypeDouble
	TypeList
	_ // a Java class
	TypePassword
)

func typeOf(k kind) Type {
	switch k := k.(type) {
	case integer:
		if k.max > math.MaxInt32 {
			return TypeLong
		} else if k.max == math.MaxInt16 {
			return TypeShort
		}
		return TypeInt
	case secret:
		return TypePassword
	case gzipLevel:
		return TypeInt
	case decimal:
		return TypeDouble
	case fixed:
		return k.typ
	case choice:
		if slices.Equal(k, boolean) {
			return TypeBoolean
		}
		return TypeString
	}
	if strings.HasPrefix(k.String(), "list of ") {
		return TypeList
	}
	return TypeString
}

func sortedByName(entries []Entry) []Entry {
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return entries
}

// Describe lists, by name, the broker's settings and their synonyms.
func (b *Broker) Describe() (entries []Entry) {
	for _, s := range settings {
		entries = append(entries, b.describe(&s))
		for _, other := range s.synonyms {
			entries = append(entries, cmp.Or(b.loaded, b).describeSynonym(&s, other))
		}
	}
	return sortedByName(append(entries, b.describeOverrides()...))
}

func (b *Broker) describe(s *setting) Entry {
	return Entry{Name: s.name, Value: b.values[s.name].text, Type: typeOf(s.kind), ReadOnly: !s.isLive(), Doc: s.doc, Origins: b.origins(s)}
}

// describeSynonym shows what was given under a synonym, or else the setting's value in its unit, rounded down.
// b must be as loaded: tools write back whatever seems to have been set at run time, which a synonym cannot be.
func (b *Broker) describeSynonym(s *setting, other synonym) Entry {
	entry := b.describe(s)
	entry.Name, entry.ReadOnly, entry.Doc = other.name, true, "Used at the start if `"+s.name+"` is not given."
	if number := b.values[s.name].number; number > 0 && other.factor > 1 {
		entry.Value = strconv.FormatInt(number/other.factor, 10)
	}
	if text, given := b.atStart[other.name]; given {
		entry.Value, entry.Origins = text, []Origin{{other.name, text, SourceStart}}
	}
	return entry
}

// DescribeCluster lists, by name, the defaults that have been set at run time for all brokers.
func (b *Broker) DescribeCluster() (entries []Entry) {
	for _, s := range settings {
		if text, set := b.forCluster[s.name]; set {
			entries = append(entries, Entry{Name: s.name, Value: text, Type: typeOf(s.kind), Doc: s.doc, Origins: []Origin{{s.name, text, SourceCluster}}})
		}
	}
	return sortedByName(entries)
}

func (b *Broker) origins(s *setting) (origins []Origin) {
	add := func(name string, from map[string]string, source Source) {
		if text, set := from[name]; set {
			origins = append(origins, Origin{name, text, source})
		}
	}
	add(s.name, b.forBroker, SourceBroker)
	add(s.name, b.forCluster, SourceCluster)
	for _, name := range s.names() {
		add(name.name, b.atStart, SourceStart)
	}
	return append(origins, Origin{s.name, s.byDefault, SourceDefault})
}
