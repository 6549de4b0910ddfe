package config

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// An unknown name is either a plug-in's, which does no harm, or a typo in the name of one of ours. A typo must stop the
// start if its setting guards data or access: the default that would hold in its place may delete or admit.

// tuningPrefixes start the names of the settings whose defaults lose nothing and let nobody in.
var tuningPrefixes = []string{
	"socket.", "replica.", "num.", "compression.", "group.", "engine.", "network.", "fetch.", "queued.", "quota.",
	"node.id", "broker.id", "connections.max.idle.ms",
}

var (
	// retentionFamilies and guardFamilies start names that can only be meant to guard, however they go on.
	retentionFamilies = []string{"log.retention.", "log.flush.", "log.cleanup.", "offsets.retention."}
	guardFamilies     = slices.Concat(retentionFamilies, []string{
		"log.cleaner.", "log.compaction.", "log.fsync", "log.write.", "write.cach", "log.sync", "retention.", "flush.", "fsync", "min.insync", "min.isr", "unclean.", "data.dir",
		"ssl.", "tls.", "sasl.", "security.", "authorizer.", "acl.", "super.user", "allow.everyone", "admin.password", "listener.",
		"acls.", "acks.",
	})
	// pluginFamilies lie within those, and belong to mechanisms and login modules that cannot be switched on.
	pluginFamilies = []string{"sasl.oauthbearer.", "sasl.kerberos.", "sasl.login."}

	// fillerWords are what people and other programs put before a setting's name.
	fillerWords = []string{"export", "millrace", "kafka", "cfg", "server", "broker", "topic", "default", "log", "enable", "require"}
	// wordPattern finds the words of a name in any style: with dots, hyphens, underscores or camel case.
	wordPattern = regexp.MustCompile(`[A-Z]?[a-z0-9]+|[A-Z0-9]+`)
)

func hasAnyPrefix(name string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// guards reports whether a known name is that of a setting that guards data or access.
func guards(name string) bool {
	_, isInTable := findSetting(name)
	isSafeguard := slices.ContainsFunc(safeguards, func(s safeguard) bool { return s.name == name })
	isMoreThanTuning := isInTable && !hasAnyPrefix(name, tuningPrefixes)
	return isSafeguard || isMoreThanTuning
}

// isGuardTypo reports whether an unknown name was meant to guard data or access.
func isGuardTypo(name string) bool {
	if hasAnyPrefix(name, pluginFamilies) {
		return false
	}
	if _, isTopics := findTopicDefault(name); isTopics {
		return true
	}
	if first, rest, _ := strings.Cut(name, "."); slices.Contains(mechanismQualifiers, first) {
		return guards(rest)
	}
	if meant := misspelt(name); meant != "" {
		return guards(meant)
	}
	return completed(name) != "" || readsAsGuard(name)
}

// readsAsGuard reports whether the words of a name, less any fillers before them, are those of a guarding setting or family.
func readsAsGuard(name string) bool {
	const mostWords = 16 // A longer line is no name, and must not take long.
	words := wordPattern.FindAllString(name, mostWords)
	isTitle := len(words) == 1 && name != strings.ToLower(name)
	if isTitle {
		return false
	}
	for i, word := range words {
		rest := strings.ToLower(strings.Join(words[i:], "."))
		if hasAnyPrefix(rest, pluginFamilies) {
			return false
		}
		ofTopics, isTopics := findTopicDefault(rest)
		guardsTopics := isTopics && guards(ofTopics.name)
		if guards(rest) || guardsTopics || hasAnyPrefix(rest+".", guardFamilies) {
			return true
		}
		if !slices.Contains(fillerWords, strings.ToLower(word)) {
			return false
		}
	}
	return false
}

// misspelt returns the known name that differs from a name only by a letter or two, case and punctuation, or "".
func misspelt(name string) string {
	const mostWrongLetters = 2
	letters := lettersOf(name)
	for _, prefix := range []string{"export", "millrace", "kafka", "cfg"} {
		letters = strings.TrimPrefix(letters, prefix)
	}
	if len(letters) > longestName {
		return ""
	}
	best, distance := "", mostWrongLetters+1
	for _, known := range knownNames() {
		if d := editDistance(letters, lettersOf(known)); d < distance {
			best, distance = known, d
		}
	}
	return best
}

func lettersOf(name string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// completed returns a guarding setting whose name is the given words with more before or after them, or "".
func completed(words string) string {
	if !strings.Contains(words, ".") {
		return ""
	}
	for _, known := range knownNames() {
		if strings.Contains("."+known+".", "."+words+".") && guards(known) {
			return known
		}
	}
	return ""
}

// intendedName returns the name as its writer saw it. A space ends a name, so the rest of it has landed in the value.
// It is empty for the comments and section titles of other formats.
func (a assignment) intendedName() string {
	if strings.IndexAny(a.name, ";/[") == 0 {
		return ""
	}
	rest, _, hasEquals := strings.Cut(a.text, "=")
	if hasEquals && !isWellFormed(a.name) && misspelt(a.name) == "" {
		return a.name + "." + rest
	}
	return a.name
}

// brokerSuggestion names the broker setting that may be meant, as the end of a sentence. It is empty if there is none.
func brokerSuggestion(name string) string {
	if name == "" {
		return ""
	}
	if s, found := findTopicDefault(name); found {
		return "; as a default for topics it is called " + s.name
	}
	for _, meant := range []string{misspelt(name), completed(name)} {
		if meant != "" {
			return didYouMean(meant)
		}
	}
	// The nearest name alone could have 365 days taken for 365 ms.
	if s, found := findSetting(nearest(name, knownNames())); found && len(s.synonyms) > 0 {
		var names choice
		for _, other := range s.names() {
			names = append(names, other.name)
		}
		return didYouMean(names.String())
	}
	return suggestion(name, knownNames())
}
