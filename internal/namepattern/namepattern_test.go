package namepattern

import "testing"

func TestOnlyWholeNamesMatch(t *testing.T) {
	for expression, name := range map[string]string{`a|ab`: "ab", `(?i)AB`: "ab", `\Qa.b`: "a.b", `a\Q)`: "a)", `[^.x]+`: "ab"} {
		whole, _, err := Compile(expression)
		if err != nil || !whole.MatchString(name) || whole.MatchString("x"+name) || whole.MatchString(name+"x") {
			t.Errorf("%s became %v, %v", expression, whole, err)
		}
	}
}
