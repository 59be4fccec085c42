package config

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/leakloop/leakloop/internal/errs"
)

// errorAt starts a message with the place where a setting was given, if that has a name.
func errorAt(place, format string, args ...any) error {
	if place == "" {
		return fmt.Errorf(format, args...)
	}
	return fmt.Errorf("%s: %w", place, fmt.Errorf(format, args...))
}

// refusal marks an error as bad input. Whichever parser or check wrote it may have repeated a misplaced key, so
// all of them pass through here, and none is wrapped. Dir, the settings file's folder, may well look like one.
func refusal(err error, dir string) error {
	if err == nil {
		return nil
	}
	parts := strings.Split(err.Error(), dir+"/")
	for i := range parts {
		parts[i] = withoutKeys(parts[i])
	}
	return errs.BadInput(errors.New(strings.Join(parts, dir+"/")))
}

const notShown = "(text not shown: it may hold a key)"

// withoutKeys takes out whatever reads as six or more bytes in hex, or eight or more in decimal.
func withoutKeys(text string) string {
	const hex, decimal = `(?:0[xX]|\\+x)?[[:xdigit:]]{2}`, `\d{1,3}`
	bytes := regexp.MustCompile(
		hex + `(?:[ ,:_-]{0,2}` + hex + `){5,}[[:xdigit:]]?|` + decimal + `(?:[ ,]{1,2}` + decimal + `){7,}`)
	return bytes.ReplaceAllLiteralString(text, notShown)
}

// shown quotes what the user typed, unless that could be a misplaced key.
func shown(text string) string {
	digits := regexp.MustCompile(`[[:xdigit:]]`).FindAllString(text, 24)
	if len(digits) == 24 || withoutKeys(text) != text {
		return notShown
	}
	return fmt.Sprintf("%.80q", text)
}
