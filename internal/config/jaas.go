package config

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// loginModule is the one entry of a sasl.jaas.config: a class, a flag, options and a semicolon.
type loginModule struct {
	class   string
	options map[string]string
}

var (
	jaasHead   = regexp.MustCompile(`^\s*([\w.$]+)\s+(?i:required|requisite|sufficient|optional)\b`)
	jaasOption = regexp.MustCompile(`^\s*` + jaasWord + `\s*=\s*` + jaasWord)
	jaasEscape = regexp.MustCompile(`\\(?:[0-3][0-7]{2}|[0-7]{1,2}|.)`)

	// It says no more, as the text holds passwords.
	errJAAS = errors.New(`write one login module, as in: <class> required username="name" password="secret";`)
)

const jaasWord = `("(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[^\s="';]+)`

func parseJAAS(text string) (loginModule, error) {
	head := jaasHead.FindStringSubmatch(text)
	if head == nil {
		return loginModule{}, errJAAS
	}
	module := loginModule{head[1], map[string]string{}}
	for text = text[len(head[0]):]; strings.TrimSpace(text) != ";"; {
		option := jaasOption.FindStringSubmatch(text)
		if option == nil {
			return loginModule{}, errJAAS
		}
		module.options[unquoteJAAS(option[1])], text = unquoteJAAS(option[2]), text[len(option[0]):]
	}
	return module, nil
}

func unquoteJAAS(word string) string {
	if word[0] != '"' && word[0] != '\'' {
		return word
	}
	return jaasEscape.ReplaceAllStringFunc(word[1:len(word)-1], func(escape string) string {
		if i := strings.Index("abfnrtv", escape[1:]); i >= 0 {
			return "\a\b\f\n\r\t\v"[i : i+1]
		}
		if code, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
			return string(rune(code))
		}
		return escape[1:]
	})
}
