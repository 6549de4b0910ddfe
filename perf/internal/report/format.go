package report

import (
	"math"
	"strconv"
	"strings"
	"unicode"
)

// Number formats a value to three significant digits, as a benchmark deserves no more.
func Number(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
	switch {
	case rounded == 0:
		return "0"
	case math.IsNaN(rounded), math.IsInf(rounded, 0):
		return "?"
	case rounded < 0:
		return "-" + Number(-rounded)
	}
	if rounded < 100 {
		return strconv.FormatFloat(rounded, 'f', 2-int(math.Floor(math.Log10(rounded))), 64)
	}
	digits := strconv.FormatFloat(rounded, 'f', 0, 64)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

var markdownEscaper = strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`, "[", `\[`)

// Text keeps a name from acting as Markdown or on a terminal.
func Text(name string) string { return markdownEscaper.Replace(printable(name)) }

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// plain formats a value that was chosen, not measured.
func plain(value float64) string { return strconv.FormatFloat(value, 'f', -1, 64) }
