package config

import "fmt"

// Secret is a password or a key. It prints as [hidden], however it is formatted or logged.
// The text is behind a pointer because fmt calls no method of an unexported field.
type Secret struct{ text *string }

const hidden = "[hidden]"

// Reveal returns the text, which is empty if none was given.
func (s Secret) Reveal() string {
	if s.text == nil {
		return ""
	}
	return *s.text
}

// Format hides the text from fmt.
func (Secret) Format(to fmt.State, _ rune) { _, _ = to.Write([]byte(hidden)) }

// MarshalText hides the text from slog and JSON.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// secret is the kind of a setting that is never shown. Its value has no text, only a Secret.
type secret string

func (k secret) parse(text string) (value, error) {
	if text == "" {
		return value{}, nil
	}
	return value{secret: Secret{&text}}, nil
}

func (k secret) String() string { return string(k) }

func isSecret(k kind) bool {
	_, is := k.(secret)
	return is
}
