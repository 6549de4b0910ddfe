package group

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/internal/auth/acl"
	"millrace/internal/coordinator/group/assignor"
	"millrace/internal/kafka/namepattern"
	"millrace/internal/state/metadata"
)

const stepOverhead = 64

// pattern is a regular expression with the topics that it matches.
type pattern struct {
	regexp  *regexp.Regexp
	steps   int
	image   *metadata.Image // that matches is true of
	matches []string
}

// compilePattern returns nil for the empty expression, which stands for none.
func compilePattern(expression string, image *metadata.Image) (*pattern, error) {
	if expression == "" {
		return nil, nil
	}
	whole, steps, err := namepattern.Compile(expression)
	if err != nil {
		return nil, err
	}
	p := &pattern{regexp: whole, steps: steps, image: &metadata.Image{}}
	p.follow(image)
	return p, nil
}

// follow tries only the names that are new.
func (p *pattern) follow(image *metadata.Image) {
	if p.image == image {
		return
	}
	p.matches = slices.DeleteFunc(p.matches, func(name string) bool { return image.Topic(name) == nil })
	for _, t := range image.TopicsChangedSince(p.image) {
		hasNewName := t != nil && p.image.Topic(t.Name) == nil
		if hasNewName && p.regexp.MatchString(t.Name) {
			p.matches = append(p.matches, t.Name)
		}
	}
	p.image = image
}

// interest is what a member asks to read.
type interest struct {
	names      []string // sorted, without repeats
	expression string
	// viewer must be allowed to describe what the expression matches. It is zero without an expression or an authorizer.
	viewer acl.Client
}

func (i interest) equal(other interest) bool {
	return i.expression == other.expression && i.viewer == other.viewer && slices.Equal(i.names, other.names)
}

func (i interest) key() string { return fmt.Sprintf("%q%q%q", i.expression, i.names, i.viewer) }

func (i interest) weight() int {
	weight := 2 * (len(i.expression) + len(i.viewer.Principal))
	for _, name := range i.names {
		weight += itemOverhead + 2*len(name)
	}
	return weight
}

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// subscription is an interest as the members that have it share it, with the topics that it comes to.
type subscription struct {
	interest
	pattern *pattern // nil without an expression
	topics  []assignor.Topic
	members int
	charged int
}

var describeTopic = acl.Right{Operation: kmsg.ACLOperationDescribe, Resource: kmsg.ACLResourceTypeTopic}

// resolve reports whether the topics or their sizes have changed.
func (s *subscription) resolve(image *metadata.Image, policy *acl.Policy) (changed bool) {
	names := s.names
	if s.pattern != nil {
		s.pattern.follow(image)
		isHidden := func(name string) bool { return !policy.Allows(image.ACLs(), s.viewer, describeTopic, name) }
		names = sortedSet(slices.Concat(names, slices.DeleteFunc(slices.Clone(s.pattern.matches), isHidden)))
	}
	var topics []assignor.Topic
	for _, name := range names {
		if t := image.Topic(name); t != nil {
			topics = append(topics, assignor.Topic{ID: t.ID, Partitions: int32(len(t.Partitions))})
		}
	}
	changed, s.topics = !slices.Equal(topics, s.topics), topics
	return changed
}

func (s *subscription) weight() int {
	weight := s.interest.weight() + itemOverhead*len(s.topics)
	if s.pattern != nil {
		weight += memberOverhead + stepOverhead*s.pattern.steps
	}
	return weight
}
